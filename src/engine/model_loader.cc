#include "engine/model_loader.h"

#include "backend/batch_probe.h"
#include "backend/onnx/outline.h"
#include "backend/padding_probe.h"
#include "base/log.h"
#include "base/text.h"
#include "config/hub.h"
#include "device/cuda/stream.h"
#include "engine/padding_plan.h"

namespace rateio::engine {
namespace {

namespace onnx = backend::onnx;

// How far rounding may move a batched answer, as a part of its largest value. A card picks kernels
// by batch size and multiplies in TF32, which keeps ten bits.
constexpr double kCpuTolerance = 1e-4;
constexpr double kCardTolerance = 5e-3;

backend::RunModel runner(const LoadedModel& loaded, const std::stop_token& stop) {
  return [&](const backend::Tensors& inputs) {
    return loaded.session->run(inputs, loaded.served.signature.outputs, stop);
  };
}

// Null where the default stream will do.
std::shared_ptr<void> stream_for(const config::Model& model, const device::Device& device) {
  if (!device.cuda_index || model.highest_class != Class::kOnline) return nullptr;
  Result<std::shared_ptr<void>> stream = device::open_priority_stream(*device.cuda_index);
  if (stream) return *std::move(stream);
  log::warning("model {} has no priority over lower classes on device {}: {}", quote(model.name),
               quote(device.name), stream.error().message);
  return nullptr;
}

std::optional<std::string> why_unbatched(const config::Model& model, const onnx::Outline& outline,
                                         const LoadedModel& loaded, double tolerance,
                                         const std::stop_token& stop) {
  const Signature& signature = loaded.served.signature;
  if (loaded.served.max_batch <= 1) {
    return model.max_batch == 1U ? "its max_batch is 1"
                                 : "its config.pbtxt has no max_batch_size above 1";
  }
  if (auto reason = backend::why_no_batch_axis(signature)) return reason;
  if (auto reason = onnx::why_operators_couple_rows(outline)) return reason;
  return backend::why_rows_are_not_independent(signature, runner(loaded, stop), tolerance);
}

}  // namespace

Result<std::vector<backend::Tensors>> LoadedModel::run(
    std::span<const backend::Tensors* const> members, const std::stop_token& stop) const {
  if (members.size() > 1 && served.unbatched_because) {
    return fail(Code::kInternal, "this copy of the model runs unbatched");
  }
  return backend::run_batch(members, runner(*this, stop),
                            served.padding ? &*served.padding : nullptr);
}

Result<LoadedModel> load_model(const config::Model& model, const device::Device& device,
                               const std::filesystem::path& hub_cache,
                               const std::stop_token& stop) {
  if (model.problem) return fail(Code::kInvalid, "{}", *model.problem);
  const auto* hub_file = std::get_if<config::HubFile>(&model.source);
  const std::filesystem::path file = hub_file != nullptr
                                         ? RATEIO_TRY(config::fetch(*hub_file, hub_cache, stop))
                                         : std::get<std::filesystem::path>(model.source);
  const onnx::Outline outline = RATEIO_TRY(onnx::read_outline(file));
  if (hub_file != nullptr) {
    for (const std::string& weights : outline.weight_files) {
      RATEIO_TRY(
          config::fetch(RATEIO_TRY(config::sibling_of(*hub_file, weights)), hub_cache, stop));
    }
  }

  const std::shared_ptr<void> stream = stream_for(model, device);
  LoadedModel loaded{RATEIO_TRY(onnx::Session::load(file, device.cuda_index, stream))};
  loaded.served.runs_take_turns = stream != nullptr;
  for (const std::string& output : loaded.session->hidden_outputs()) {
    log::warning(
        "model {}: output {} is left out, since the protocol cannot carry its type (for "
        "scikit-learn, export with zipmap=False)",
        quote(model.name), quote(output));
  }
  ServedModel& served = loaded.served;
  served.signature = loaded.session->signature();
  std::optional<uint32_t> declared_batch;
  if (model.triton) {
    served.signature = RATEIO_TRY(narrow(served.signature, *model.triton));
    declared_batch = model.triton->max_batch_size;
    if (declared_batch > 0U) served.max_request_rows = declared_batch;
  }
  served.max_batch = model.max_batch.value_or(declared_batch.value_or(kDefaultMaxBatch));
  std::optional<backend::Padding> padding;
  if (model.padding) padding = RATEIO_TRY(plan_padding(*model.padding, served.signature));
  const double tolerance = device.cuda_index ? kCardTolerance : kCpuTolerance;
  served.unbatched_because = why_unbatched(model, outline, loaded, tolerance, stop);
  if (served.unbatched_because) {
    served.max_batch = 1;
  } else if (padding) {
    served.unpadded_because =
        backend::why_padding_is_unsafe(served.signature, *padding, runner(loaded, stop), tolerance);
    if (!served.unpadded_because) served.padding = std::move(padding);
  }
  if (served.unpadded_because && !stop.stop_requested()) {
    log::warning("model {} version {} on device {} batches only equal shapes: {}",
                 quote(model.name), model.version, quote(device.name), *served.unpadded_because);
  }
  return loaded;
}

}  // namespace rateio::engine
