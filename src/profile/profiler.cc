#include "profile/profiler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/text.h"
#include "compare/inputs.h"
#include "config/hub.h"
#include "config/load.h"
#include "plan/serving/device_name.h"
#include "profile/overhead.h"

namespace rateio::profile {
namespace {

using plan::serving::Profile;

// Of the time limit, the overhead gets this part, or this long if that is less.
constexpr double kPartForOverhead = 0.2;
constexpr Duration kLongestForOverhead = std::chrono::seconds(2);
// The standard error of a mean, as a part of it, beyond which the user is told.
constexpr double kDoubtfulError = 0.05;

Result<config::Config> find_plain_model(const std::string& name) {
  config::Config config = RATEIO_TRY(config::load({.models = {name}}));
  const config::Model& model = config.models.front();
  if (model.problem) return fail(Code::kInvalid, "{}", *model.problem);
  if (!model.language) return config;
  return fail(Code::kUnsupported,
              "{} is a GGUF model. Those are scheduled by tokens within a KV cache, which a table "
              "of batch sizes cannot describe, so a plan from one would mislead. Size it with "
              "`rateio fit`, and find its highest rate with `rateio load --search`",
              quote(model.name));
}

Result<Profile> describe(const config::Model& model, const device::Device& device,
                         std::optional<uint32_t>& slices) {
  Profile profile{.model = model.name,
                  .source = printable(config::to_string(model.source)),
                  .is_card = device.cuda_index.has_value(),
                  .lanes = static_cast<uint32_t>(device.lanes.size())};
  if (!profile.is_card && slices) {
    return fail(Code::kInvalid, "--slices is for a MIG instance, but the device is {}",
                device.description);
  }
  const plan::serving::DeviceName name = plan::serving::read_device_name(device.description);
  if (!slices && !name.slices) {
    return fail(Code::kInvalid,
                "{} is not a whole MIG instance of a known size; say with --slices how many "
                "compute slices it is to count as",
                quote(device.description));
  }
  if (!slices) slices = name.slices;
  profile.device = printable(name.product);
  if (slices == plan::serving::kWholeDevice) profile.device_memory = device.total_memory;
  return profile;
}

std::string shapes_of(const compare::Tensors& request) {
  std::vector<std::string> shapes;
  for (const Tensor& input : request) {
    shapes.push_back(fmt::format("{}={}", printable(input.name), fmt::join(input.shape, "x")));
  }
  return fmt::to_string(fmt::join(shapes, " "));
}

Result<std::vector<Request>> make_requests(const load::Scenario& scenario,
                                           const compare::Subject& subject) {
  compare::Workload workload = RATEIO_TRY(compare::make_workload(
      {.tensors = scenario.streams.front().inputs, .seed = scenario.seed}, subject, 0));
  const engine::ServedModel& served = subject.model().served;
  std::vector<Request> requests;
  for (compare::Tensors& inputs : workload.requests) {
    if (const Result<> arranged = engine::arrange_inputs(served, inputs); !arranged) {
      return fail(Code::kInvalid, "request {} of {}: {}", requests.size() + 1, workload.origin,
                  arranged.error().message);
    }
    if (!requests.empty() && shapes_of(inputs) != shapes_of(*requests.front())) {
      return fail(Code::kInvalid,
                  "a profile is for requests of one shape, but there are both {} and {}; give the "
                  "longest that is usual, or profile each under a name of its own",
                  quote(shapes_of(*requests.front())), quote(shapes_of(inputs)));
    }
    if (served.max_batch > 1 && engine::describe_step({}, served, inputs).rows > 1) {
      return fail(Code::kInvalid,
                  "a profile is for requests of one row, which it batches itself, not for {}",
                  quote(shapes_of(inputs)));
    }
    requests.push_back(std::make_shared<const compare::Tensors>(std::move(inputs)));
  }
  return requests;
}

void add_rows(Findings& findings, uint32_t slices, Bytes weights) {
  findings.profile.weights = weights;
  for (const Rung& rung : findings.rungs) {
    const Duration mean = rung.times.mean();
    findings.profile.rows.push_back({.slices = slices,
                                     .batch = rung.batch,
                                     .throughput = rung.batch / to_seconds(mean),
                                     .latency = mean,
                                     .spread = rung.spread,
                                     .memory = weights + rung.working});
  }
  const auto error_of = [](const Rung& rung) {
    return rung.spread / std::sqrt(static_cast<double>(rung.times.count()));
  };
  const Rung& worst = *std::ranges::max_element(findings.rungs, {}, error_of);
  if (error_of(worst) <= kDoubtfulError) return;
  findings.notes.push_back(
      fmt::format("the mean for a batch of {} is uncertain by {:.0f}% after {} runs; use a quieter "
                  "machine, or raise --runs and --time-limit",
                  worst.batch, 100 * error_of(worst), worst.times.count()));
}

// The model is unloaded again on the way out.
Result<Findings> time_batches(const Order& order, const config::Config& config, compare::Site& site,
                              LadderOptions options,
                              const std::function<Result<>(const Profile&)>& may_go_on) {
  std::optional<uint32_t> slices = order.slices;
  Findings findings{.profile = RATEIO_TRY(describe(config.models.front(), site.device, slices))};
  const auto subject = RATEIO_TRY(compare::Subject::load(config, {}, site));
  const std::vector<Request> requests = RATEIO_TRY(make_requests(order.scenario, *subject));
  findings.profile.inputs = shapes_of(*requests.front());
  RATEIO_TRY(may_go_on(findings.profile));

  const engine::LoadedModel& model = subject->model();
  if (const auto& reason = model.served.unbatched_because; reason && options.batches.back() > 1) {
    options.batches = {1};
    findings.notes.push_back("only a batch of 1 is measured, for the server runs it unbatched: " +
                             printable(*reason));
  }
  Ladder ladder = RATEIO_TRY(climb(model, site, requests, options));
  if (!ladder.stopped_because.empty()) {
    findings.notes.push_back(fmt::format("it stops at a batch of {}, since {}",
                                         ladder.rungs.back().batch, ladder.stopped_because));
  }
  findings.rungs = std::move(ladder.rungs);
  add_rows(findings, slices.value_or(plan::serving::kWholeDevice), model.footprint().weights);
  return findings;
}

}  // namespace

Result<Findings> profile_model(const Order& order,
                               const std::function<Result<>(const Profile&)>& may_go_on) try {
  const config::Config config = RATEIO_TRY(find_plain_model(order.model));
  const Duration for_overhead =
      std::min(kLongestForOverhead, scaled(order.ladder.time_limit, kPartForOverhead));
  LadderOptions options = order.ladder;
  options.time_limit -= for_overhead;

  compare::Site site = RATEIO_TRY(compare::Site::open(config.graph_cache));
  site.room = site.device.budget = std::min(site.room, order.memory.value_or(site.room));
  Findings findings = RATEIO_TRY(time_batches(order, config, site, options, may_go_on));
  site.loader.reset();

  // Batches of which several fit in the time.
  uint32_t batch = 1;
  for (const Rung& rung : findings.rungs) {
    if (8 * rung.times.mean() <= for_overhead) batch = rung.batch;
  }
  log::info("serving it, to measure the server's overhead");
  const auto overhead = measure_overhead(config, site.device, order.scenario, batch, for_overhead);
  if (overhead) {
    findings.profile.overhead = *overhead;
  } else {
    findings.notes.push_back("the server's overhead is not measured, and counts as none: " +
                             printable(overhead.error().message));
  }
  return findings;
} catch (const std::bad_alloc&) {
  return fail(Code::kUnavailable, "profiling ran out of memory; use smaller inputs or batches");
}

}  // namespace rateio::profile
