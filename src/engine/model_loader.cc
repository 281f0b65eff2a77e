#include "engine/model_loader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "backend/batch_probe.h"
#include "backend/memory.h"
#include "backend/onnx/outline.h"
#include "backend/padding_probe.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "device/cuda/stream.h"
#include "engine/cache/files.h"
#include "engine/language_runs.h"
#include "engine/padding_plan.h"
#include "engine/python/model.h"
#include "engine/text/head.h"
#include "engine/triton/reshaping.h"
#include "engine/triton/warmup.h"

namespace rateio::engine {
namespace {

namespace onnx = backend::onnx;
using backend::Meter;

// How far rounding may move a batched answer, as a part of its largest value. A card picks kernels
// by batch size and multiplies in TF32, which keeps ten bits.
constexpr double kCpuTolerance = 1e-4;
constexpr double kCardTolerance = 5e-3;

// Null where the default stream will do.
std::shared_ptr<void> stream_for(const config::Model& model, const device::Device& device) {
  if (!device.cuda_index || model.highest_class != Class::kOnline) return nullptr;
  Result<std::shared_ptr<void>> stream = device::open_priority_stream(*device.cuda_index);
  if (stream) return *std::move(stream);
  log::warning("model {} has no priority over lower classes on device {}: {}", quote(model.name),
               quote(device.name), stream.error().message);
  return nullptr;
}

// The size of a whole run's inputs, as describe_step() gives that of a request's.
pool::Footprint::Working size_of_run(const ServedModel& model, const backend::Tensors& inputs) {
  const pool::Step step = describe_step({}, model, inputs);
  return {step.rows, step.row_size};
}

// Exporters may list every weight as an input, so only those that the config names are offered.
void add_declared_weights(const onnx::Session& session, const config::TritonConfig& declared,
                          Signature& signature) {
  for (const TensorSpec& weight : session.overridable()) {
    if (std::ranges::contains(declared.signature.inputs, weight.name, &TensorSpec::name)) {
      signature.inputs.push_back(weight);
    }
  }
}

void warn_of_needed_inputs(const config::Model& model, const Signature& signature) {
  for (const TensorSpec& declared : model.triton->signature.inputs) {
    const auto own = std::ranges::find(signature.inputs, declared.name, &TensorSpec::name);
    if (!declared.is_optional || own == signature.inputs.end() || own->is_optional) continue;
    log::warning(
        "model {} needs its input {}, which config.pbtxt makes optional: in the model it has "
        "neither an initializer nor an optional type",
        quote(model.name), quote(declared.name));
  }
}

// Everything that the probes' answer depends on.
std::string verdict_key(const LoadedModel& model, const std::optional<backend::Padding>& padding) {
  std::string text = fmt::format("{} {}\n", version(), model.weights->key());
  const Signature& signature = model.served.signature;
  for (const auto* specs : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& spec : *specs) {
      text += fmt::format("{:?} {} {};", spec.name, spec.shape, spec.any_shape);
      if (spec.is_optional) text += "optional;";
    }
    text += '\n';
  }
  for (const auto* changes : {&model.reshapes.inputs, &model.reshapes.outputs}) {
    for (const config::Reshape& one : *changes)
      text += fmt::format("{:?} {};", one.name, one.inner);
  }
  if (!padding) return digest_of_text(text);
  for (const auto* rules : {&padding->inputs, &padding->outputs}) {
    for (const backend::Padding::Rule& rule : *rules) {
      text += fmt::format("{} {:?} {};", rule.axes, rule.fill, rule.is_mask);
    }
  }
  return digest_of_text(text + (padding->left ? "left" : "right"));
}

std::optional<std::string> unless_empty(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional(std::string(text));
}

}  // namespace

void LoadedModel::run(const RunOrder& order, const std::stop_token& stop, RunReport& report) const {
  if (order.inputs.size() > 1 && served.unbatched_because) {
    report.outputs = fail(Code::kInternal, "this copy of the model runs unbatched");
    return;
  }
  const auto fits = [&](const auto& inputs) { return still_fit(served, *inputs); };
  // They were checked against the model as it was at an earlier load.
  if (!std::ranges::all_of(order.inputs, fits)) {
    report.outputs = fail(Code::kUnavailable, "its file now has other inputs");
    return;
  }
  if (python) {
    python->run(order, stop, report);
    return;
  }
  const Meter meter(Meter::Of::kRun, order.allowance);
  try {
    std::vector<const backend::Tensors*> members;
    members.reserve(order.inputs.size());
    for (const auto& inputs : order.inputs) members.push_back(inputs.get());
    pool::Footprint::Working sample;
    const auto run_joined = [&](const backend::Tensors& inputs) {
      sample = size_of_run(served, inputs);
      return run_session(inputs, stop);
    };
    report.outputs = backend::run_batch(members, std::cref(run_joined),
                                        served.padding ? &*served.padding : nullptr);
    if (served.recipe) text::apply_heads(*served.recipe, members, report.outputs);
    sample.bytes = meter.peak();
    if (report.outputs) weights->note_working(sample);
  } catch (const std::bad_alloc&) {
    Meter::note_running_out();
    report.outputs = std::unexpected(Error{});
  }
  report.working_memory = meter.peak();
  if (report.outputs || !meter.ran_out() || stop.stop_requested()) return;
  report.mishap = RunReport::Mishap::kOutOfMemory;
  report.outputs =
      meter.peak() > order.allowance
          ? fail(Code::kInternal, "the run needs at least {} of working memory, but was allowed {}",
                 to_string(meter.peak()), to_string(order.allowance))
          : fail(Code::kInternal, "the device ran out of memory");
}

Result<backend::Tensors> LoadedModel::run_session(const backend::Tensors& inputs,
                                                  const std::stop_token& stop) const {
  onnx::Session& session = weights->session();
  const std::vector<TensorSpec>& outputs = served.signature.outputs;
  return reshape_outputs(
      reshapes, RATEIO_TRY(reshapes.inputs.empty()
                               ? session.run(inputs, outputs, stop)
                               : session.run(reshape_inputs(reshapes, inputs), outputs, stop)));
}

pool::Footprint LoadedModel::footprint() const {
  if (python) return python->footprint();
  return llama ? footprint_of(*llama, load_time) : weights->footprint();
}

ModelLoader::ModelLoader(std::vector<device::Device> devices, config::GraphCache cache)
    : devices_(std::move(devices)), cache_(std::move(cache)) {
  for (const device::Device& device : devices_) {
    if (device.cuda_index && onnx::has_cuda()) onnx::share_card_memory(*device.cuda_index);
  }
}

Result<LoadedModel> ModelLoader::load(const LoadOrder& order, AtHand at_hand,
                                      const std::stop_token& stop) try {
  const config::Model& model = order.settings;
  const device::Device& device = devices_[index_of(order.device)];
  if (model.problem) return fail(Code::kInvalid, "{}", *model.problem);
  if (order.layout) return load_language(order, stop);
  if (model.python) {
    const auto own = RATEIO_TRY(python::Model::load(order, device, cache_, stop));
    LoadedModel loaded{.served = own->served(), .python = own};
    RATEIO_TRY(warm_up(order, loaded, stop));
    return loaded;
  }
  LoadedModel loaded{std::move(at_hand.resident)};
  const bool is_shared = loaded.weights != nullptr;
  std::error_code ignored;
  if (is_shared && loaded.weights->files().model != order.files.model &&
      !std::filesystem::equivalent(loaded.weights->files().model, order.files.model, ignored)) {
    return fail(Code::kInvalid,
                "at start-up it was the same file as another model that is now loaded, and it no "
                "longer is; restart the server");
  }
  if (!is_shared) {
    loaded.weights = RATEIO_TRY(Weights::load(
        order.files, device,
        {device.cuda_index, stream_for(model, device), config::options_of(model).tuning}, cache_,
        at_hand.parked.get(), stop));
  }
  at_hand.parked.reset();
  const onnx::Session& session = loaded.weights->session();
  for (const std::string& output : session.hidden_outputs()) {
    warn_once(fmt::format(
        "model {}: output {} is left out, since the protocol cannot carry its type (for "
        "scikit-learn, export with zipmap=False)",
        quote(model.name), quote(output)));
  }

  ServedModel& served = loaded.served;
  served.runs_take_turns = loaded.weights->has_own_stream();
  served.signature = session.signature();
  std::optional<uint32_t> declared_batch;
  if (model.triton) {
    add_declared_weights(session, *model.triton, served.signature);
    loaded.reshapes = plan_reshapes(served.signature, *model.triton);
    served.signature = RATEIO_TRY(narrow(served.signature, *model.triton));
    warn_of_needed_inputs(model, served.signature);
    declared_batch = model.triton->max_batch_size;
    if (declared_batch > 0U) served.max_request_rows = declared_batch;
  }
  served.max_batch = model.max_batch.value_or(declared_batch.value_or(kDefaultMaxBatch));
  std::optional<backend::Padding> padding;
  if (model.padding) padding = RATEIO_TRY(plan_padding(*model.padding, served.signature));
  if (order.files.recipe) {
    RATEIO_TRY(text::fit_recipe(*order.files.recipe, served));
    padding = text::padding_for(served.signature);
  }

  Verdict verdict = RATEIO_TRY(judge(order, loaded, padding, stop));
  served.unbatched_because = std::move(verdict.unbatched_because);
  served.unpadded_because = std::move(verdict.unpadded_because);
  if (served.unbatched_because) {
    served.max_batch = 1;
  } else if (served.unpadded_because) {
    warn_once(fmt::format("model {} version {} on device {} batches only equal shapes: {}",
                          quote(model.name.substr(0, model.name.find('/'))), model.version,
                          quote(device.name), *served.unpadded_because));
  } else {
    served.padding = std::move(padding);
  }
  RATEIO_TRY(warm_up(order, loaded, stop));
  loaded.weights->remember(cache_);
  if (!is_shared && loaded.weights->origin() == LoadedFrom::kFile) cache_.trim();
  if (stop.stop_requested()) return fail(Code::kCancelled, "its load was cancelled");
  return loaded;
} catch (const std::bad_alloc&) {
  return fail(Code::kUnavailable, "the server ran out of memory while loading it");
}

Result<LoadedModel> ModelLoader::load_language(const LoadOrder& order,
                                               const std::stop_token& stop) const {
  const Time began = now();
  const language::Traits& traits = order.layout->traits;
  LoadedModel loaded{.served = {.max_batch = traits.sequences, .language = traits}};
  loaded.llama = RATEIO_TRY(backend::llama::Model::load(order.files.model, *order.layout,
                                                        *order.settings.language, devices_, stop));
  loaded.load_time = now() - began;
  return loaded;
}

Result<ModelLoader::Verdict> ModelLoader::judge(const LoadOrder& order, const LoadedModel& model,
                                                const std::optional<backend::Padding>& padding,
                                                const std::stop_token& stop) {
  const Signature& signature = model.served.signature;
  if (model.served.max_batch <= 1) {
    return Verdict{order.settings.max_batch == 1U
                       ? "its max_batch is 1"
                       : "its config.pbtxt has no max_batch_size above 1"};
  }
  if (auto reason = backend::why_no_batch_axis(signature)) return Verdict{std::move(reason)};
  const std::string key = verdict_key(model, padding);
  if (std::optional<Verdict> known = recall(key)) return *std::move(known);

  bool ran_out = false;
  const backend::RunModel run = [&](const backend::Tensors& inputs) -> Result<backend::Tensors> {
    if (ran_out) return fail(Code::kInternal, "there is no memory for it");
    const Meter meter(Meter::Of::kRun, order.allowance);
    auto outputs = model.run_session(inputs, stop);
    pool::Footprint::Working sample = size_of_run(model.served, inputs);
    sample.bytes = meter.peak();
    if (outputs) model.weights->note_working(sample);
    ran_out = !outputs && meter.ran_out();
    return outputs;
  };
  const auto unless_cut_short = [&](std::optional<std::string> reason) {
    if (!ran_out) return reason;
    return std::optional(fmt::format("the runs that check it did not fit in {} of working memory",
                                     to_string(order.allowance)));
  };
  const double tolerance =
      devices_[index_of(order.device)].cuda_index ? kCardTolerance : kCpuTolerance;
  Verdict verdict{onnx::why_operators_couple_rows(
      RATEIO_TRY(onnx::read_outline(model.weights->files().model)))};
  if (!verdict.unbatched_because) {
    verdict.unbatched_because =
        unless_cut_short(backend::why_rows_are_not_independent(signature, run, tolerance));
  }
  if (!verdict.unbatched_because && padding) {
    verdict.unpadded_because =
        unless_cut_short(backend::why_padding_is_unsafe(signature, *padding, run, tolerance));
  }
  // Neither says anything of the model, so the next load checks again.
  if (stop.stop_requested()) return fail(Code::kCancelled, "its load was cancelled");
  if (ran_out) return verdict;

  cache_.write(
      GraphCache::Note::kVerdict, key,
      verdict.unbatched_because.value_or("") + '\n' + verdict.unpadded_because.value_or(""));
  const std::scoped_lock lock(mutex_);
  return verdicts_[key] = std::move(verdict);
}

std::optional<ModelLoader::Verdict> ModelLoader::recall(const std::string& key) {
  cache_.touch(GraphCache::Note::kVerdict, key);
  if (const std::optional<std::string> note = cache_.read(GraphCache::Note::kVerdict, key)) {
    const std::string_view text = *note;
    if (const size_t end = text.find('\n'); end != std::string_view::npos) {
      return Verdict{unless_empty(text.substr(0, end)), unless_empty(text.substr(end + 1))};
    }
  }
  const std::scoped_lock lock(mutex_);
  const auto known = verdicts_.find(key);
  return known == verdicts_.end() ? std::nullopt : std::optional(known->second);
}

void ModelLoader::warn_once(std::string warning) {
  std::unique_lock lock(mutex_);
  const auto [said, is_new] = warnings_.insert(std::move(warning));
  lock.unlock();
  if (is_new) log::warning("{}", *said);
}

}  // namespace rateio::engine
