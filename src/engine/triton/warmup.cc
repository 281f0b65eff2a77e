#include "engine/triton/warmup.h"

#include <algorithm>
#include <random>

#include "base/log.h"
#include "base/text.h"
#include "config/triton/options.h"

namespace rateio::engine {
namespace {

// Random bytes would be NaNs, and ids beyond any vocabulary.
void fill_at_random(const Buffer& data, DataType type) {
  std::minstd_rand random(data.size());
  std::uniform_real_distribution<double> fraction;
  visit_element(type, [&]<typename T>(T) {
    for (size_t i = 0; i < data.size() / sizeof(T); ++i) {
      const double value = fraction(random);
      store_element(data.data(), i, static_cast<T>(std::is_integral_v<T> ? value >= 0.5 : value));
    }
  });
}

Result<backend::Tensors> make_warmup_request(const config::Warmup& sample, const LoadOrder& order,
                                             const ServedModel& served) {
  using Fill = config::Warmup::Input::Fill;
  backend::Tensors inputs;
  for (const config::Warmup::Input& given : sample.inputs) {
    Tensor& input = inputs.emplace_back(given.name, given.type, given.dims);
    if (declared_batch_size(order.settings, served) > 0) input.shape.insert(input.shape.begin(), 1);
    const bool is_text = given.type == DataType::kBytes;
    const size_t size = RATEIO_TRY(count_elements(input.shape)) *
                        (is_text ? sizeof(uint32_t) : element_size(given.type));
    input.data = given.fill == Fill::kFile ? Buffer::copy_of(given.data) : Buffer::allocate(size);
    // As in Triton, random strings are empty.
    if (given.fill == Fill::kRandom && !is_text) fill_at_random(input.data, given.type);
  }
  RATEIO_TRY(arrange_inputs(served, inputs));
  return inputs;
}

Result<> run_warmup(const config::Warmup& sample, const LoadOrder& order, const LoadedModel& model,
                    const std::stop_token& stop) {
  RunOrder run{.model = order.model, .allowance = order.allowance};
  run.inputs.assign(std::min(sample.requests, model.served.max_batch),
                    std::make_shared<const backend::Tensors>(
                        RATEIO_TRY(make_warmup_request(sample, order, model.served))));
  if (model.python) {
    // A process that passes its allowance is lost, so only its own limit holds.
    run.allowance = pool::kUnlimited;
    if (order.settings.highest_class != Class::kOnline) run.seat = pool::kOnlineSeats;
  }
  // Each lane has its own instance of a Python model.
  const uint32_t instances = model.served.instances.value_or(1);
  for (uint64_t i = 0; i < uint64_t{sample.repeats} * instances && !stop.stop_requested(); ++i) {
    run.lane = LaneId{static_cast<uint32_t>(i % instances)};
    RunReport report;
    model.run(run, stop, report);
    if (!report.outputs) return std::unexpected(report.outputs.error());
    for (const std::optional<Error>& refusal : report.refusals) {
      if (refusal) return std::unexpected(*refusal);
    }
  }
  return {};
}

}  // namespace

Result<> warm_up(const LoadOrder& order, const LoadedModel& model, const std::stop_token& stop) {
  for (const config::Warmup& sample : config::options_of(order.settings).warmups) {
    const Result<> ran = run_warmup(sample, order, model, stop);
    if (stop.stop_requested()) return fail(Code::kCancelled, "its load was cancelled");
    if (ran) continue;
    // A failure leaves an ONNX session as it was, but may leave a Python process in any state.
    if (model.python) {
      return fail(Code::kInvalid, "its model_warmup {} failed: {}", quote(sample.name),
                  ran.error().message);
    }
    log::warning("model {} goes without its model_warmup {}, which failed: {}",
                 quote(order.settings.name), quote(sample.name), ran.error().message);
  }
  return {};
}

}  // namespace rateio::engine
