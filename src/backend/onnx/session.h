#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>

#include "backend/batch.h"
#include "base/signature.h"

namespace rateio::backend::onnx {

// Whether this build of ONNX Runtime can use a card.
bool has_cuda();

// One ONNX model on one device. A run happens on the caller's thread and on no other, so that its
// CPU time is its device time; any number of threads may run at once. Throws nothing.
class Session {
 public:
  // Without `cuda_index`, on the CPU. Given a `cuda_stream` of that card, the session keeps it and
  // puts all its work there, so its runs take turns.
  static Result<std::unique_ptr<Session>> load(const std::filesystem::path& file,
                                               std::optional<int> cuda_index,
                                               std::shared_ptr<void> cuda_stream = nullptr);
  ~Session();

  const Signature& signature() const { return signature_; }

  // Outputs that the protocol cannot carry, such as maps, which signature() leaves out.
  const std::vector<std::string>& hidden_outputs() const { return hidden_outputs_; }

  // Fails with kInvalid where the model rejects its inputs. `stop` acts between operators.
  Result<Tensors> run(const Tensors& inputs, std::span<const TensorSpec> outputs,
                      const std::stop_token& stop);

 private:
  struct Runtime;

  explicit Session(std::unique_ptr<Runtime> runtime);

  std::unique_ptr<Runtime> runtime_;
  Signature signature_;
  std::vector<std::string> hidden_outputs_;
};

}  // namespace rateio::backend::onnx
