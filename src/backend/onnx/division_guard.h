#pragma once

namespace rateio::backend::onnx {

// ONNX Runtime's integer Div and Mod do not check their operands, so a tenant's zero would end the
// process with SIGFPE. While a guard lives, such a division on its thread gives 0 and is noted.
class DivisionGuard {
 public:
  DivisionGuard();
  DivisionGuard(DivisionGuard&&) = delete;
  ~DivisionGuard();

  bool tripped() const { return tripped_; }

 private:
  volatile bool tripped_ = false;
};

}  // namespace rateio::backend::onnx
