// What a config.pbtxt asks for beyond its tensors' types and shapes. docs/triton.md has each field.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"

namespace rateio::config {

// A tensor that the model sees in another shape than clients do. Both include the batch axis, and
// their kDynamic dimensions correspond in order.
struct Reshape {
  std::string name;
  Shape outer;
  Shape inner;
};

struct Reshapes {
  std::vector<Reshape> inputs;
  std::vector<Reshape> outputs;
};

// Requests that a model must answer before it counts as loaded.
struct Warmup {
  struct Input {
    enum class Fill { kZero, kRandom, kFile };

    std::string name;
    DataType type = DataType::kFp32;
    // Without the batch axis.
    Shape dims;
    Fill fill = Fill::kZero;
    // For kFile: exactly the tensor's bytes.
    std::string data;
  };

  std::string name;
  // Of one row each, in one run.
  uint32_t requests = 1;
  uint32_t repeats = 1;
  std::vector<Input> inputs;
};

// How ONNX Runtime is to make the model's session.
struct Tuning {
  enum class Level { kAll, kExtended, kBasic, kNone };
  // In the provider's own words.
  struct Option {
    std::string key;
    std::string value;
  };

  Level level = Level::kAll;
  std::vector<Option> cuda;
  // Each is used only where the runtime has that provider.
  std::optional<std::vector<Option>> tensorrt;
  bool openvino = false;
};

// Equal for equal tunings, and empty for the default one.
std::string tuning_key(const Tuning& tuning);

// Where its instance groups would have it run. With neither kind, anywhere.
struct Preference {
  bool cores = false;
  bool cards = false;
  // CUDA indexes. Empty means every card.
  std::vector<int> gpus;
};

struct QueuePolicy {
  // The priority level that it is for, or 0 for all the others.
  uint64_t level = 0;
  // Of that level's requests. 0 sets no limit.
  uint32_t most_waiting = 0;
  // On the wait alone.
  std::optional<Duration> timeout;
  // Past it a request goes behind the others, rather than fail.
  bool delays = false;
  // A request may ask for a shorter one.
  bool may_override = false;
};

// By output, and then by class.
struct Labels {
  std::map<std::string, std::vector<std::string>, std::less<>> names;
};

struct IgnoredField {
  std::string field;
  std::string why;
};

struct TritonOptions {
  Reshapes reshapes;
  std::vector<Warmup> warmups;
  Tuning tuning;
  Preference preference;
  // The most cores of one device that its runs take at once.
  std::optional<uint32_t> most_cores;
  uint64_t priority_levels = 0;
  std::vector<QueuePolicy> queues;
  // Null without a label file.
  std::shared_ptr<const Labels> labels;
  // Changes with the label and warm-up files.
  std::string stamp;
  // Whatever the machine. engine/migration.h adds those that depend on it.
  std::vector<IgnoredField> ignored;
};

// The defaults, for a model with no config.pbtxt.
inline const TritonOptions& options_of(const Model& model) {
  static const TritonOptions none;
  return model.triton && model.triton->options ? *model.triton->options : none;
}

}  // namespace rateio::config
