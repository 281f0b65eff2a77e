#include "engine/engine.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/text.h"
#include "engine/entries.h"
#include "engine/outcomes.h"
#include "engine/receipt.h"
#include "engine/settings.h"

namespace rateio::engine {
namespace {

// What a streamed token takes beside its text.
constexpr uint64_t kSizeOfAnEvent = 256;

}  // namespace

Engine::~Engine() { stop(); }

void Engine::stop() {
  stopping_.request_stop();
  forwarder_.stop();
  inspections_.close();
  workers_.stop();
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  alarm_changed_.notify_one();
  if (timer_.joinable()) timer_.join();
}

RequestId Engine::submit(Job job) {
  if (!job.is_inquiry && !job.is_shadow) metrics_.begin(job.step.model, job.tenant);
  std::unique_ptr<Speech> speech;
  if (job.ask) {
    job.step = Dialogue::opening_step(job);
    speech = std::make_unique<Speech>(Dialogue(), std::make_shared<Outlet>(job.tenant, job.stream));
  }
  std::unique_lock lock(mutex_);
  const RequestId id{next_request_++};
  Pending& pending =
      pending_.emplace(id, Pending{.job = std::move(job), .speech = std::move(speech)})
          .first->second;
  const Job& own = pending.job;
  // Its model may have been loaded since the caller looked.
  const bool can_complete =
      own.complete && (own.is_trial ? models_[index_of(own.step.model)].copies > 0
                                    : catalog_->description(own.step.model) != nullptr);
  const bool is_over = can_complete && !complete(pending);
  // The pool would refuse it where the model's queue is full, although it has nothing to wait for.
  if (is_over && own.is_trial) {
    Pending answered = std::move(pending_.extract(id).mapped());
    lock.unlock();
    deliver(answered.job.tenant, *answered.job.stream, std::move(answered.reply));
    return id;
  }
  const Time expiry = own.timeout ? own.arrived + *own.timeout : kNever;
  pool::Arrived arrived{id,
                        own.tenant,
                        own.step,
                        own.arrived,
                        expiry,
                        own.asked_class,
                        rank_of_priority(own.priority),
                        own.is_shadow || own.is_trial};
  arrived.queue = own.queue;
  if (own.flow && !is_over) begin_flow(pending, arrived);
  pool_.handle(std::move(arrived), now());
  if (is_over) pool_.handle(pool::Described{id}, now());
  return id;
}

// Returns its step, unless it has nothing to run.
std::optional<pool::Step> Engine::complete(Pending& pending) {
  Job& job = pending.job;
  job.served = catalog_->description(job.step.model);
  if (Result<> checked = std::exchange(job.complete, nullptr)(job); !checked) {
    pending.reply = std::unexpected(std::move(checked).error());
  }
  return pending.reply && !job.is_inquiry ? std::optional(job.step) : std::nullopt;
}

void Engine::dispatch() { decide(std::unique_lock(mutex_)); }

void Engine::drain() {
  forwarder_.drain();
  tell(pool::Draining{});
}

void Engine::cancel(RequestId request) { tell(pool::Cancelled{request}); }

void Engine::tell(pool::Event event) {
  std::unique_lock lock(mutex_);
  pool_.handle(std::move(event), now());
  decide(std::move(lock));
}

void Engine::count_refusal(ModelId model, TenantId tenant, const Error& error, Time arrived,
                           std::string_view traceparent, std::string_view tracestate) {
  metrics_.begin(model, tenant);
  const std::scoped_lock lock(mutex_);
  const telemetry::FinishedRequest finished{
      .outcome = outcome_of(error),
      .latency = now() - arrived,
      .has_slo = catalog_->tenant(tenant).highest_class <= catalog_->model(model).highest_class,
      .cause = error.code == Code::kUnavailable ? telemetry::Cause::kColdLoad
                                                : telemetry::Cause::kOwnLoad};
  // The only quota that refuses before the pool is asked.
  if (error.code == Code::kOverQuota) metrics_.count_over_quota(tenant, "monthly_budget");
  count({.tenant = tenant,
         .model = model,
         .arrived = arrived,
         .request = finished,
         .met_slo = finished.met(catalog_->model(model).slo),
         .error = &error,
         .traceparent = traceparent,
         .tracestate = tracestate});
}

void Engine::count(const Ending& ending) {
  if (ending.job == nullptr || !ending.job->is_shadow) {
    metrics_.finish(ending.model, ending.tenant, ending.request);
  }
  for (Observer* observer : observers_) observer->on_ending(ending);
}

void Engine::on_report(Workers::Sandbox from, RunReport report) {
  if (from) report.refusals.clear();
  pool::RunFinished finished{
      report.run, report.device_time,    report.outputs.has_value(),
      {},         report.working_memory, report.mishap == RunReport::Mishap::kOutOfMemory};
  std::unique_lock lock(mutex_);
  const auto entry = runs_.extract(report.run);
  if (entry.empty()) return;  // Its device was lost.
  const pool::StartRun& run = entry.mapped();
  if (finished.out_of_memory) memory_metrics_.count_out_of_memory(run.model);
  const auto& members = run.steps;
  // Runs on one lane overlap, and each moment counts once.
  const Time ended = now();
  for (const LaneId lane : run.lanes) {
    Busy& busy = busy_[lane];
    --busy.runs;
    metrics_.add_busy_time(lane_devices_[index_of(lane)], ended - std::exchange(busy.since, ended));
  }
  for (Observer* observer : observers_) {
    observer->on_run({run, report.started, report.took, report.device_time, !finished.complete});
  }
  Outbox outbox;
  finished.results.resize(members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    // A request that timed out or was cancelled meanwhile has had its answer.
    const auto pending = pending_.find(members[i].request);
    if (pending == pending_.end()) continue;
    if (!pending->second.first_run) pending->second.first_run = report.started;
    if (pending->second.speech) {
      finished.results[i] = follow(pending->second, run, report, i, outbox);
    } else if (pending->second.course) {
      finished.results[i] = record_call(pending->second, run, report, i);
    } else {
      finished.results[i] = record(pending->second, report, i, members.size());
      if (finished.complete) inferences_[index_of(run.device)] += pending->second.job.step.rows;
    }
  }
  pool_.handle(std::move(finished), ended);
  if (!from) follow_processes(run, report, outbox);
  decide(std::move(lock), std::move(outbox));
}

pool::StepResult Engine::record(Pending& pending, RunReport& report, size_t member,
                                size_t members) {
  const auto name = [&] { return describe(catalog_->model(pending.job.step.model)); };
  const auto refuse = [&](const Error& error) {
    pending.reply =
        fail(error.code, "{} {}: {}", name(),
             error.code == Code::kInvalid ? "rejects this input" : "failed", error.message);
    return pool::StepResult{.failed = true};
  };
  if (member < report.refusals.size() && report.refusals[member]) {
    return refuse(*report.refusals[member]);
  }
  if (report.outputs &&
      !std::ranges::equal((*report.outputs)[member], pending.job.served->signature.outputs, {},
                          &Tensor::name, &TensorSpec::name)) {
    pending.reply = fail(Code::kUnavailable,
                         "the file of {} now has other outputs; send the request again", name());
    return {.failed = true};
  }
  if (report.outputs) {
    pending.reply = Reply{std::move((*report.outputs)[member]),
                          report.started - pending.job.arrived + report.paused,
                          {},
                          report.took - report.paused};
    return {};
  }
  if (report.mishap == RunReport::Mishap::kNotLoaded) return {.next = {pending.job.step}};
  const Error& error = report.outputs.error();
  // Any member may be the one at fault, so each half runs again, under a key of its own. The pool
  // finds more memory for one that ran out alone, or refuses it.
  if (report.mishap == RunReport::Mishap::kOutOfMemory ||
      (members > 1 && report.mishap != RunReport::Mishap::kWorkerLost)) {
    pool::Step retry = pending.job.step;
    retry.batch_key = 2 * index_of(report.run) + (member < members / 2 ? 0 : 1);
    retry.is_retry = true;
    return {.next = {retry}};
  }
  return refuse(error);
}

void Engine::keep_time() {
  pthread_setname_np(pthread_self(), "timer");
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    if (alarm_ == kNever) {
      alarm_changed_.wait(lock);
    } else if (const Time alarm = alarm_; now() < alarm) {
      alarm_changed_.wait_until(lock, alarm);
    } else {
      alarm_ = kNever;
      decide(std::move(lock));
      lock = std::unique_lock(mutex_);
    }
  }
}

void Engine::decide(std::unique_lock<std::mutex> lock, Outbox outbox) {
  decided_at_ = now();
  for (pool::Action& action : pool_.decide(decided_at_)) {
    std::visit([&](auto& alternative) { carry_out(std::move(alternative), outbox); }, action);
  }
  // An alarm is only ever brought forward. One that rings early costs less than resetting it for
  // every request would.
  const bool sooner = pool_.next_wake() < alarm_;
  if (sooner) alarm_ = pool_.next_wake();
  std::vector<Job> shadows = std::exchange(shadows_, {});
  lock.unlock();

  if (sooner) alarm_changed_.notify_one();
  for (auto& [sandbox, order] : outbox.orders) workers_.send(sandbox, std::move(order));
  for (pool::InspectModel& action : outbox.inspections) inspect(std::move(action));
  for (const auto& [level, line] : outbox.lines)
    log::write(level, "{}", fmt::make_format_args(line));
  if (outbox.has_started) announce_start();
  for (const auto& outlet : outbox.outlets) outlet->flush(std::bind_front(&Engine::deliver, this));
  for (Pending& pending : outbox.answered) {
    if (!pending.speech) deliver(pending.job.tenant, *pending.job.stream, std::move(pending.reply));
  }
  for (Job& copy : shadows) submit(std::move(copy));
  if (!shadows.empty()) dispatch();
}

void Engine::carry_out(pool::StartRun action, Outbox& outbox) {
  RunOrder order{action.run, action.model, action.lanes.front(), action.seat, {}, action.allowance};
  order.inputs.reserve(action.steps.size());
  uint32_t rows = 0;
  for (const auto& member : action.steps)
    rows += call_of(pending_.at(member.request), member.tag).job.step.rows;
  for (const auto& member : action.steps) {
    Pending& pending = pending_.at(member.request);
    Pending& call = call_of(pending, member.tag);
    pending.run = call.run = action.run;
    pending.run_rows = call.run_rows = rows;
    pending.device = call.device = action.device;
    if (!pending.speech) order.inputs.push_back(call.job.inputs);
    if (call.job.details) {
      order.details.resize(order.inputs.size());
      order.details.back() = call.job.details;
    }
  }
  if (order.inputs.empty()) write_script(action, order);
  for (const LaneId lane : action.lanes) {
    Busy& busy = busy_[lane];
    if (busy.runs++ == 0) busy.since = decided_at_;
  }
  outbox.orders.emplace_back(host_of(catalog_->model(action.model)), std::move(order));
  runs_.emplace(action.run, std::move(action));
}

void Engine::carry_out(const pool::CancelRun& action, Outbox& outbox) {
  outbox.orders.emplace_back(host_of(catalog_->model(runs_.at(action.run).model)), action);
}

void Engine::carry_out(const pool::YieldRun& action, Outbox& outbox) {
  const ModelId model = runs_.at(action.run).model;
  metrics_.count_overtaken(model);
  outbox.orders.emplace_back(host_of(catalog_->model(model)), action);
}

void Engine::carry_out(const pool::Waited& action, Outbox& /*outbox*/) {
  metrics_.add_waiting(action.tenant, action.holder, action.time);
  for (Observer* observer : observers_) observer->on_waited(action);
}

void Engine::carry_out(const pool::Charge& action, Outbox& /*outbox*/) {
  metrics_.charge(action.model, action.tenant, action.device, action.work_class,
                  action.device_time);
  for (Observer* observer : observers_) observer->on_charge(action);
}

void Engine::carry_out(const pool::Answer& action, Outbox& outbox) {
  Pending& pending =
      outbox.answered.emplace_back(std::move(pending_.extract(action.request).mapped()));
  const Job& job = pending.job;
  if (action.outcome != pool::Outcome::kDone && action.outcome != pool::Outcome::kFailed) {
    pending.reply = std::unexpected(explain(action, job, *catalog_, devices_));
  }
  if (pending.course) end_flow(pending, action);
  if (action.outcome == pool::Outcome::kUnavailable &&
      !catalog_->failure(action.about.value_or(job.step.model))) {
    for (size_t id = 0; id < devices_.size(); ++id) {
      if (!is_lost_[id]) continue;
      pending.reply.error().message += "; device " + quote(devices_[id].name) + " is lost";
    }
  }
  if (job.is_inquiry) return;
  if (const auto quota = quota_of(action); quota && !job.is_shadow)
    metrics_.count_over_quota(job.tenant, *quota);
  telemetry::FinishedRequest finished{
      .latency = decided_at_ - job.arrived,
      .has_slo = action.served_as == catalog_->model(job.step.model).highest_class,
      .cause = cause_of(action),
      .rows = job.step.rows,
      .run = pending.run,
      .run_rows = pending.run_rows,
      .is_flow = pending.course != nullptr};
  const Speech* speech = pending.speech.get();
  if (speech != nullptr) {
    finished.first_token =
        speech->dialogue.first_output().transform([&](Time at) { return at - job.arrived; });
  }
  if (speech != nullptr && pending.reply) {
    pending.reply = Reply{.queue = std::max(Duration::zero(), finished.latency - speech->compute),
                          .compute = speech->compute,
                          .usage = speech->dialogue.usage()};
  }
  if (pending.reply) {
    pending.reply->load = std::min(action.load, pending.reply->queue);
    pending.reply->queue -= pending.reply->load;
    finished.queue = pending.reply->queue;
    finished.compute = pending.reply->compute;
  } else {
    finished.outcome = action.outcome == pool::Outcome::kShed ? telemetry::Outcome::kShed
                                                              : outcome_of(pending.reply.error());
  }
  count({job.tenant, job.step.model, job.arrived, finished,
         finished.met(catalog_->model(job.step.model).slo),
         pending.reply ? nullptr : &pending.reply.error(), &job, action.served_as,
         action.device_time, action.load, pending.device, pending.first_run,
         speech != nullptr ? speech->dialogue.usage() : language::Usage{}, job.traceparent,
         job.tracestate});
  if (speech == nullptr) return;
  speech->outlet->put(std::move(pending.reply));
  outbox.outlets.push_back(speech->outlet);
}

void Engine::deliver(TenantId tenant, ReplyStream& stream, Result<Reply> element) const {
  if (element) {
    uint64_t size = 0;
    for (const Tensor& output : element->outputs) size += output.data.size();
    for (const language::Piece& piece : element->pieces) {
      size += kSizeOfAnEvent + piece.text.size() + piece.embedding.size() * sizeof(float);
    }
    element->receipt = std::make_shared<Receipt>(catalog()->unread_bytes(tenant), size);
  }
  stream.write(std::move(element));
}

}  // namespace rateio::engine
