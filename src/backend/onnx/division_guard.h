#pragma once

#include <functional>

namespace rateio::backend::onnx {

// ONNX Runtime's integer Div and Mod do not check their operands, so a tenant's zero would end the
// process with SIGFPE. This calls `work` and returns false if that happens on this thread. `work`
// is then abandoned: no destructor within it runs, and the memory that it held is lost.
bool guard_against_division_by_zero(const std::function<void()>& work);

}  // namespace rateio::backend::onnx
