// The engine's side of flows. Each call is a job of its own here, and to the pool one of its
// request's steps.
#include "base/clock.h"
#include "base/text.h"
#include "engine/engine.h"
#include "engine/flow.h"
#include "engine/outcomes.h"
#include "engine/shadow.h"
#include "pool/served_class.h"

namespace rateio::engine {
namespace {

std::optional<Job> shadow_of_call(const Job& call, std::optional<ModelId> canary) {
  std::optional<Job> copy = call.is_shadow ? std::nullopt : shadow_of(call, canary);
  if (!copy) return std::nullopt;
  copy->details = call.details;
  copy->complete = [inputs = *call.inputs](Job& own) mutable -> Result<> {
    RATEIO_TRY(arrange_inputs(*own.served, inputs));
    own.step = describe_step(own.step.model, *own.served, inputs);
    own.step.bytes = {};
    own.inputs = std::make_shared<const backend::Tensors>(std::move(inputs));
    return {};
  };
  return copy;
}

}  // namespace

struct Engine::Course {
  struct Call {
    Pending pending;
    // The flow's.
    uint32_t tag = 0;
    // The runs that led up to it.
    Duration compute_before{};
    bool is_cold = false;
  };

  // The callees that have never been loaded. The flow begins when there are none.
  std::set<ModelId> awaited;
  std::vector<std::shared_ptr<const ServedModel>> served;
  // Those under way, by their steps' tags.
  std::unordered_map<uint32_t, Call> calls;
  uint32_t calls_made = 0;
  // Of the longest chain of runs so far.
  Duration compute{};
  uint64_t tokens = 0;
  Class served_as = Class::kOnline;
};

void Engine::begin_flow(Pending& pending, pool::Arrived& arrived) {
  const Job& job = pending.job;
  pending.course = std::make_shared<Course>();
  Course& course = *pending.course;
  course.served_as = pool::served_class(job.asked_class, catalog_->tenant(job.tenant),
                                        catalog_->model(job.step.model));
  for (const Flow::Callee& callee : job.flow->callees()) {
    arrived.stops.push_back(callee);
    course.served_as = std::max(course.served_as, catalog_->model(callee.model).highest_class);
    if (catalog_->description(callee.model) || !course.awaited.insert(callee.model).second)
      continue;
    arrived.first.push_back({.model = callee.model, .stages_after = callee.stages_after});
  }
  if (course.awaited.empty()) arrived.first = go_on(pending, std::nullopt).next;
  // One body may be behind all of them, and is held whole.
  Bytes left = job.step.bytes;
  for (pool::Step& step : arrived.first) step.bytes = std::exchange(left, {});
}

void Engine::wake_flows(ModelId described) {
  std::set<RequestId> in_order;
  for (const auto& [id, pending] : pending_) {
    if (pending.course && pending.course->awaited.erase(described) > 0) in_order.insert(id);
  }
  for (const RequestId id : in_order) {
    Pending& pending = pending_.at(id);
    pool::Awaited event{id, described};
    if (pending.course->awaited.empty()) event.result = go_on(pending, std::nullopt);
    pool_.handle(std::move(event), now());
  }
}

// Begins the flow, or tells it of the call that has `ended`.
pool::StepResult Engine::go_on(Pending& pending, std::optional<uint32_t> ended) {
  Result<std::vector<pool::Step>> next = take_turn(pending, ended);
  if (!next) {
    pending.reply = std::unexpected(std::move(next).error());
    return {.failed = true};
  }
  const uint64_t tokens = pending.job.flow->input_tokens();
  return {.next = *std::move(next),
          .prompt_tokens = tokens - std::exchange(pending.course->tokens, tokens)};
}

Result<std::vector<pool::Step>> Engine::take_turn(Pending& pending, std::optional<uint32_t> ended) {
  const Job& job = pending.job;
  Course& course = *pending.course;
  Flow& flow = *job.flow;
  Flow::Calls calls;
  Duration compute{};
  if (ended) {
    Course::Call call = std::move(course.calls.extract(*ended).mapped());
    compute = call.compute_before + call.pending.reply->compute;
    course.compute = std::max(course.compute, compute);
    calls = RATEIO_TRY(flow.resume(call.tag, std::move(call.pending.reply->outputs)));
  } else {
    for (const Flow::Callee& callee : flow.callees()) {
      course.served.push_back(catalog_->description(callee.model));
    }
    calls = RATEIO_TRY(flow.begin(course.served));
  }
  if (course.calls_made + calls.size() > kMostCalls) {
    return fail(Code::kTooLarge, "this request takes more than the limit of {} steps", kMostCalls);
  }

  const Time at = now();
  std::vector<pool::Step> steps;
  for (Flow::Call& call : calls) {
    const Flow::Callee& callee = flow.callees()[call.callee];
    const std::shared_ptr<const ServedModel>& served = course.served[call.callee];
    if (const Result<> fits = arrange_inputs(*served, call.inputs); !fits) {
      return fail(fits.error().code, "{} rejects this input: {}",
                  describe(catalog_->model(callee.model)), fits.error().message);
    }
    pool::Step& step = steps.emplace_back(describe_step(callee.model, *served, call.inputs));
    step.tag = course.calls_made++;
    step.stages_after = callee.stages_after;
    Job own{.tenant = job.tenant,
            .step = step,
            .inputs = std::make_shared<const backend::Tensors>(std::move(call.inputs)),
            .arrived = at,
            .asked_class = course.served_as,
            .served = served,
            .is_shadow = job.is_shadow,
            .names_version = call.names_version};
    if (served->instances) own.details = job.details;
    if (auto copy = shadow_of_call(own, call.shadow)) shadows_.push_back(*std::move(copy));
    course.calls.try_emplace(step.tag, Pending{std::move(own)}, call.tag, compute,
                             models_[index_of(callee.model)].copies == 0);
  }
  if (course.calls.empty()) {
    pending.reply = Reply{.outputs = RATEIO_TRY(flow.finish()),
                          .queue = std::max(Duration::zero(), at - job.arrived - course.compute),
                          .compute = course.compute};
    pending.reply->usage.prompt_tokens = flow.input_tokens();
  }
  return steps;
}

// The request itself, unless it is a flow.
Engine::Pending& Engine::call_of(Pending& pending, uint32_t tag) {
  return pending.course ? pending.course->calls.at(tag).pending : pending;
}

pool::StepResult Engine::record_call(Pending& pending, const pool::StartRun& run, RunReport& report,
                                     size_t member) {
  // Another of its calls in this run has failed.
  if (!pending.reply) return {.failed = true};
  const uint32_t tag = run.steps[member].tag;
  Course::Call& call = pending.course->calls.at(tag);
  Pending& own = call.pending;
  pool::StepResult result = record(own, report, member, run.steps.size());
  if (!result.next.empty()) return result;
  if (result.failed) {
    count_call(own, outcome_of(own.reply.error()), {});
    pending.reply = std::move(own.reply);
    return result;
  }
  if (call.is_cold) own.reply->load = std::exchange(own.reply->queue, {});
  inferences_[index_of(run.device)] += own.job.step.rows;
  if (own.job.step.model != pending.job.step.model) {
    count_call(own, telemetry::Outcome::kOk, report.device_time * own.job.step.rows / own.run_rows);
  }
  return go_on(pending, tag);
}

void Engine::count_call(const Pending& call, telemetry::Outcome outcome, Duration device_time) {
  const Job& job = call.job;
  if (job.is_shadow) return;
  Ending ending{.tenant = job.tenant,
                .model = job.step.model,
                .arrived = job.arrived,
                .request = {.outcome = outcome,
                            .latency = now() - job.arrived,
                            .has_slo = false,
                            .rows = job.step.rows,
                            .run = call.run,
                            .run_rows = call.run_rows},
                .job = &job,
                .served_as = job.asked_class,
                .device_time = device_time,
                .device = call.device};
  if (call.reply) {
    ending.request.queue = call.reply->queue;
    ending.request.compute = call.reply->compute;
    ending.load = call.reply->load;
  }
  if (!catalog_->model(ending.model).is_part) {
    metrics_.count_call(ending.model, ending.tenant, ending.request);
  }
  for (Observer* observer : observers_) observer->on_call(ending);
}

void Engine::end_flow(Pending& pending, const pool::Answer& answer) {
  const Job& job = pending.job;
  const Course& course = *pending.course;
  // This is all that shows of a canary that hangs.
  if (answer.outcome == pool::Outcome::kTimedOut || answer.outcome == pool::Outcome::kCancelled) {
    for (const auto& [tag, call] : course.calls) {
      if (!call.is_cold) count_call(call.pending, outcome_of(pending.reply.error()), {});
    }
  }
  const config::Model& named = catalog_->model(job.step.model);
  const bool is_about_a_step = answer.about || answer.outcome == pool::Outcome::kFailed ||
                               answer.outcome == pool::Outcome::kDone;
  if (!pending.reply && named.ensemble && is_about_a_step) {
    pending.reply.error().message.insert(0, "in ensemble " + quote(named.name) + ", ");
  }
  if (!pending.reply || course.tokens == 0 || !pending.device) return;
  const telemetry::TokenCount count{.input = course.tokens};
  if (!job.is_shadow) token_metrics_.count(job.step.model, job.tenant, count);
  for (Observer* observer : observers_) observer->on_tokens(job, *pending.device, count);
}

bool Engine::calls_retired(const Pending& pending) const {
  return std::ranges::any_of(pending.job.flow->callees(), [&](const Flow::Callee& callee) {
    return catalog_->model(callee.model).standing == config::Model::Standing::kRetired;
  });
}

}  // namespace rateio::engine
