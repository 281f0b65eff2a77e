#include <algorithm>
#include <array>

#include "config/triton/fields.h"

namespace rateio::config {
namespace {

struct Reason {
  std::string_view field;
  std::string_view why;
};

constexpr std::string_view kBatchesFollowLoad =
    "batches are sized from measured run times and the model's slo, and a lone request never waits";
constexpr std::string_view kOnlyForPlans = "it is for TensorRT plans";
constexpr std::string_view kRuntimeCopies = "ONNX Runtime copies tensors to and from a card";

constexpr auto kIgnoredFields = std::to_array<Reason>({
    {"runtime", "backends are built in"},
    {"cc_model_filenames", "one file serves every kind of card"},
    {"model_operations", "libraries of custom operators are not loaded"},
    {"model_repository_agents", "files are loaded as they are, neither checked nor decrypted"},
    {"response_cache.enable", "every request is run, and billed"},
    {"metric_tags", "metrics have fixed labels; add others in Prometheus"},
    {"model_metrics", "histograms have fixed buckets"},
    {"input.is_shape_tensor", kOnlyForPlans},
    {"output.is_shape_tensor", kOnlyForPlans},
    {"input.is_non_linear_format_io", kOnlyForPlans},
    {"output.is_non_linear_format_io", kOnlyForPlans},
    {"dynamic_batching.preferred_batch_size", kBatchesFollowLoad},
    {"dynamic_batching.max_queue_delay_microseconds", kBatchesFollowLoad},
    {"dynamic_batching.preserve_ordering", "each request is answered as soon as it is done"},
    {"instance_group.profile", kOnlyForPlans},
    {"instance_group.secondary_devices", kOnlyForPlans},
    {"instance_group.rate_limiter", "classes, shares and quotas decide what runs next"},
    {"instance_group.passive", "a passive group gets no requests, so it is left out"},
    {"instance_group.host_policy", "choose cores under devices in rateio.yaml"},
    {"optimization.priority", "a model's class sets its priority on a card"},
    {"optimization.cuda", kOnlyForPlans},
    {"optimization.input_pinned_memory.enable", kRuntimeCopies},
    {"optimization.output_pinned_memory.enable", kRuntimeCopies},
    {"optimization.gather_kernel_buffer_threshold", kRuntimeCopies},
    {"optimization.eager_batching", "a batch is formed when a lane is free"},
});

// `path` is field names joined by dots. A list on the way has it if any of its items does.
bool has_field(const google::protobuf::Message& message, std::string_view path) {
  const size_t dot = path.find('.');
  const auto* field = message.GetDescriptor()->FindFieldByName(path.substr(0, dot));
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const int count = field->is_repeated() ? reflection.FieldSize(message, field)
                                         : static_cast<int>(reflection.HasField(message, field));
  if (dot == std::string_view::npos) return count > 0;
  for (int i = 0; i < count; ++i) {
    const auto& inner = field->is_repeated() ? reflection.GetRepeatedMessage(message, field, i)
                                             : reflection.GetMessage(message, field);
    if (has_field(inner, path.substr(dot + 1))) return true;
  }
  return false;
}

}  // namespace

void note_ignored_fields(const TritonReading& reading) {
  for (const auto& [field, why] : kIgnoredFields) {
    if (has_field(reading.message, field)) reading.ignore(std::string(field), std::string(why));
  }
  if (reading.is_onnx() && reading.message.max_batch_size() > 0 &&
      has_field(reading.message, "input.allow_ragged_batch")) {
    reading.ignore("input.allow_ragged_batch",
                   "an ONNX model gets the input in its declared shape, and never flattened");
  }
}

}  // namespace rateio::config
