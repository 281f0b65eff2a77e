#include "engine/model_loader.h"

#include "backend/batch_probe.h"
#include "backend/onnx/outline.h"
#include "base/log.h"
#include "base/text.h"
#include "config/hub.h"

namespace rateio::engine {
namespace {

namespace onnx = backend::onnx;

// How far rounding may move a batched answer, as a part of its largest value. A card picks kernels
// by batch size and multiplies in TF32, which keeps ten bits.
constexpr double kCpuTolerance = 1e-4;
constexpr double kCardTolerance = 5e-3;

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
  const auto run = [&](const backend::Tensors& inputs) {
    return loaded.session->run(inputs, signature.outputs, stop);
  };
  return backend::why_rows_are_not_independent(signature, run, tolerance);
}

}  // namespace

Result<std::vector<backend::Tensors>> LoadedModel::run(
    std::span<const backend::Tensors* const> members, const std::stop_token& stop) const {
  return backend::run_batch(members, [&](const backend::Tensors& inputs) {
    return session->run(inputs, served.signature.outputs, stop);
  });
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

  LoadedModel loaded{RATEIO_TRY(onnx::Session::load(file, device.cuda_index))};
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
  served.unbatched_because = why_unbatched(
      model, outline, loaded, device.cuda_index ? kCardTolerance : kCpuTolerance, stop);
  if (served.unbatched_because) served.max_batch = 1;
  return loaded;
}

}  // namespace rateio::engine
