#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>

#include "backend/batch.h"
#include "base/signature.h"
#include "config/triton/options.h"

namespace rateio::backend::onnx {

// Whether this build of ONNX Runtime can use a card.
bool has_cuda();

// Such as "TensorRT" or "OpenVINO".
bool has_provider(std::string_view name);

std::string runtime_version();

// Has later sessions on this card use its Memory. Requires that no load is under way.
void share_card_memory(int cuda_index);

// The files of an optimised graph. The second is absent where there are no large weights.
inline constexpr std::string_view kGraphFile = "graph.onnx";
inline constexpr std::string_view kWeightsFile = "weights";

struct Target {
  // Without it, the CPU.
  std::optional<int> cuda_index;
  // A stream of that card. The session keeps it and puts all its work there, so its runs take
  // turns.
  std::shared_ptr<void> cuda_stream;
  config::Tuning tuning;
};

// Whether an accelerator compiles the graph, which then cannot be saved.
bool is_compiled(const Target& target);

// A model's files, read into memory.
struct Image {
  // If empty, the graph is read from its file.
  Buffer graph;
  // By the names that the graph gives them.
  std::map<std::string, Buffer> weights;
};

struct Source {
  std::filesystem::path file;
  // It is what Session::optimise() wrote for such a device.
  bool optimised = false;
  // Is read instead of any file, and is not needed once the load has ended.
  const Image* image = nullptr;
};

// One ONNX model on one device. Its tensors come from the device's Memory, under the calling
// thread's Meter. A run happens on the caller's thread and on no other, so that its
// CPU time is its device time; any number of threads may run at once. Throws nothing.
class Session {
 public:
  // On the CPU, weights in files of their own are mapped rather than read. `stop` acts between the
  // runtime's passes over the graph.
  static Result<std::unique_ptr<Session>> load(const Source& source, const Target& target,
                                               const std::stop_token& stop);

  // Writes the optimised graph of `file` into `folder`, and returns the model's signature.
  static Result<Signature> optimise(const std::filesystem::path& file,
                                    const std::filesystem::path& folder, const Target& target,
                                    const std::stop_token& stop);

  ~Session();

  const Signature& signature() const { return signature_; }

  // Weights that a run may give a value of its own, which signature() leaves out.
  const std::vector<TensorSpec>& overridable() const { return overridable_; }

  // Outputs that the protocol cannot carry, such as maps, which signature() leaves out.
  const std::vector<std::string>& hidden_outputs() const { return hidden_outputs_; }

  // Fails with kInvalid where the model rejects its inputs. `stop` acts between operators.
  Result<Tensors> run(const Tensors& inputs, std::span<const TensorSpec> outputs,
                      const std::stop_token& stop);

 private:
  struct Runtime;

  explicit Session(std::unique_ptr<Runtime> runtime);

  static Result<std::unique_ptr<Session>> open(const Source& source, const Target& target,
                                               const std::filesystem::path& save_to,
                                               const std::stop_token& stop);

  std::unique_ptr<Runtime> runtime_;
  Signature signature_;
  std::vector<TensorSpec> overridable_;
  std::vector<std::string> hidden_outputs_;
};

}  // namespace rateio::backend::onnx
