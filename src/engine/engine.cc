#include "engine/engine.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/outcomes.h"
#include "engine/settings.h"

namespace rateio::engine {
namespace {

// Counts bytes as unread for as long as it lives.
struct Receipt {
  Receipt(std::shared_ptr<std::atomic<uint64_t>> tenant_total, uint64_t size)
      : total(std::move(tenant_total)), bytes(size) {
    *total += bytes;
  }
  Receipt(Receipt&&) = delete;
  ~Receipt() { *total -= bytes; }

  std::shared_ptr<std::atomic<uint64_t>> total;
  uint64_t bytes;
};

}  // namespace

Engine::Engine(config::Config config, const std::vector<device::Device>& devices,
               const Permits& permits, std::function<void(size_t)> on_loaded)
    : catalog_(std::make_shared<Catalog>(std::move(config))),
      devices_(devices),
      metrics_(names_of(catalog_->config(), devices)),
      unread_bytes_(
          std::make_shared<std::vector<std::atomic<uint64_t>>>(catalog_->config().tenants.size())),
      on_loaded_(std::move(on_loaded)),

      worker_(devices, catalog_->config().graph_cache, [this](Report report) {
        std::visit([this](auto& message) { on_report(std::move(message)); }, report);
      }) {
  timer_ = std::thread([this] { keep_time(); });
  std::unique_lock lock(mutex_);
  pool_.handle(settings_of(catalog_->config(), devices, permits), now());
  decide(std::move(lock));
}

Engine::~Engine() { stop(); }

void Engine::stop() {
  worker_.stop();
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  alarm_changed_.notify_one();
  if (timer_.joinable()) timer_.join();
}

Result<> Engine::check_back_pressure(TenantId tenant) const {
  const Bytes limit = catalog_->config().limits.queued_size;
  if (Bytes{(*unread_bytes_)[index_of(tenant)]} <= limit) return {};
  auto refusal = fail(Code::kOverloaded,
                      "this tenant's clients have left more than {} of replies unread "
                      "(limits.queued_size); read those first",
                      to_string(limit));
  refusal.error().retry_after = std::chrono::seconds(1);
  return refusal;
}

RequestId Engine::submit(Job job) {
  metrics_.begin(job.step.model, job.tenant);
  const std::scoped_lock lock(mutex_);
  const RequestId id{next_request_++};
  const Time expiry = job.timeout ? job.arrived + *job.timeout : kNever;
  pool_.handle(pool::Arrived{id, job.tenant, job.step, job.arrived, expiry, job.asked_class,
                             rank_of_priority(job.priority)},
               now());
  pending_.emplace(id, Pending{std::move(job)});
  return id;
}

void Engine::dispatch() { decide(std::unique_lock(mutex_)); }

void Engine::drain() {
  std::unique_lock lock(mutex_);
  pool_.handle(pool::Draining{}, now());
  decide(std::move(lock));
}

void Engine::cancel(RequestId request) {
  std::unique_lock lock(mutex_);
  pool_.handle(pool::Cancelled{request}, now());
  decide(std::move(lock));
}

void Engine::count_refusal(ModelId model, TenantId tenant, const Error& error, Time arrived) {
  metrics_.begin(model, tenant);
  const config::Config& config = catalog_->config();
  const bool has_slo =
      config.tenants[index_of(tenant)].highest_class <= catalog_->model(model).highest_class;
  metrics_.finish(model, tenant,
                  {.outcome = outcome_of(error),
                   .latency = now() - arrived,
                   .has_slo = has_slo,
                   .cause = error.code == Code::kUnavailable ? telemetry::Cause::kColdLoad
                                                             : telemetry::Cause::kOwnLoad});
}

void Engine::on_report(LoadReport report) {
  const std::string name = describe(catalog_->model(report.model));
  const std::string& device = devices_[index_of(report.device)].name;
  const bool was_served = catalog_->served(report.model).has_value();
  if (report.served) {
    const ServedModel& served = *report.served;
    log::info("{} loaded on {} in {}; it runs {}", name, device, to_string(report.took),
              served.unbatched_because ? "unbatched: " + *served.unbatched_because
                                       : "in batches of up to " + std::to_string(served.max_batch));
    metrics_.set_loaded(report.model, report.device, served.max_batch);
    models_served_ += was_served ? 0 : 1;
  } else {
    log::error("{} cannot be served{}: {}", name, devices_.size() > 1 ? " on " + device : "",
               report.served.error().message);
  }
  std::unique_lock lock(mutex_);
  pool_.handle(report.served
                   ? pool::Event(pool::Loaded{report.model, report.device, report.served->max_batch,
                                              report.served->runs_take_turns})
                   : pool::Event(pool::LoadFailed{report.model, report.device}),
               now());
  decide(std::move(lock));
  if (!was_served) catalog_->publish(report.model, std::move(report.served));
  if (--loads_left_ == 0 && !std::exchange(has_started_, true)) {
    ready_ = models_served_ > 0;
    on_loaded_(models_served_);
  }
}

void Engine::on_report(RunReport report) {
  pool::RunFinished finished{report.run, report.device_time, report.outputs.has_value()};
  std::unique_lock lock(mutex_);
  const pool::StartRun run = std::move(runs_.extract(report.run).mapped());
  const auto& members = run.steps;
  // Runs on one lane overlap, and each moment counts once.
  const Time ended = now();
  Busy& busy = busy_[run.lanes.front()];
  --busy.runs;
  metrics_.add_busy_time(run.device, ended - std::exchange(busy.since, ended));
  finished.results.resize(members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    // A request that timed out or was cancelled meanwhile has had its answer.
    if (const auto pending = pending_.find(members[i].request); pending != pending_.end()) {
      finished.results[i] = record(pending->second, report, i, members.size());
    }
  }
  pool_.handle(std::move(finished), ended);
  decide(std::move(lock));
}

pool::StepResult Engine::record(Pending& pending, RunReport& report, size_t member,
                                size_t members) {
  if (report.outputs) {
    pending.reply = Reply{std::move((*report.outputs)[member]),
                          report.started - pending.job.arrived + report.paused,
                          {},
                          report.took - report.paused};
    return {};
  }
  // Any member may be the one at fault, so each half runs again, under a key of its own.
  if (members > 1) {
    pool::Step retry = pending.job.step;
    retry.batch_key = 2 * index_of(report.run) + (member < members / 2 ? 0 : 1);
    retry.is_retry = true;
    return {.next = {retry}};
  }
  const Error& error = report.outputs.error();
  pending.reply =
      fail(error.code, "{} {}: {}", describe(catalog_->model(pending.job.step.model)),
           error.code == Code::kInvalid ? "rejects this input" : "failed", error.message);
  return {.failed = true};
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

void Engine::decide(std::unique_lock<std::mutex> lock) {
  Outbox outbox;
  decided_at_ = now();
  for (pool::Action& action : pool_.decide(decided_at_)) {
    std::visit([&](auto& alternative) { carry_out(std::move(alternative), outbox); }, action);
  }
  // An alarm is only ever brought forward. One that rings early costs less than resetting it for
  // every request would.
  const bool sooner = pool_.next_wake() < alarm_;
  if (sooner) alarm_ = pool_.next_wake();
  lock.unlock();

  if (sooner) alarm_changed_.notify_one();
  for (Order& order : outbox.orders) worker_.send(std::move(order));
  for (Pending& pending : outbox.answered) deliver(std::move(pending));
}

void Engine::carry_out(const pool::LoadModel& action, Outbox& outbox) {
  ++loads_left_;
  outbox.orders.emplace_back(
      LoadOrder{action.model, action.device, {}, catalog_->model(action.model)});
}

void Engine::carry_out(pool::StartRun action, Outbox& outbox) {
  RunOrder order{action.run, action.model, action.lanes.front(), action.seat};
  order.inputs.reserve(action.steps.size());
  uint32_t rows = 0;
  for (const auto& member : action.steps) rows += pending_.at(member.request).job.step.rows;
  for (const auto& member : action.steps) {
    Pending& pending = pending_.at(member.request);
    pending.run = action.run;
    pending.run_rows = rows;
    order.inputs.push_back(pending.job.inputs);
  }
  Busy& busy = busy_[action.lanes.front()];
  if (busy.runs++ == 0) busy.since = decided_at_;
  runs_.emplace(action.run, std::move(action));
  outbox.orders.emplace_back(std::move(order));
}

void Engine::carry_out(const pool::CancelRun& action, Outbox& outbox) {
  outbox.orders.emplace_back(action);
}

void Engine::carry_out(const pool::YieldRun& action, Outbox& outbox) {
  metrics_.count_overtaken(runs_.at(action.run).model);
  outbox.orders.emplace_back(action);
}

void Engine::carry_out(const pool::Waited& action, Outbox& /*outbox*/) {
  metrics_.add_waiting(action.tenant, action.holder, action.time);
}

void Engine::carry_out(const pool::Charge& action, Outbox& /*outbox*/) {
  metrics_.charge(action.model, action.tenant, action.device, action.work_class,
                  action.device_time);
}

void Engine::carry_out(const pool::Answer& action, Outbox& outbox) {
  Pending& pending =
      outbox.answered.emplace_back(std::move(pending_.extract(action.request).mapped()));
  const Job& job = pending.job;
  if (action.outcome != pool::Outcome::kDone && action.outcome != pool::Outcome::kFailed) {
    pending.reply = std::unexpected(explain(action, job, catalog_->config()));
  }
  if (const auto quota = quota_of(action.outcome)) metrics_.count_over_quota(job.tenant, *quota);
  telemetry::FinishedRequest finished{
      .latency = decided_at_ - job.arrived,
      .has_slo = action.served_as == catalog_->model(job.step.model).highest_class,
      .cause = cause_of(action),
      .rows = job.step.rows,
      .run = pending.run,
      .run_rows = pending.run_rows};
  if (pending.reply) {
    pending.reply->load = std::min(action.load, pending.reply->queue);
    pending.reply->queue -= pending.reply->load;
    finished.queue = pending.reply->queue;
    finished.compute = pending.reply->compute;
  } else {
    finished.outcome = action.outcome == pool::Outcome::kShed ? telemetry::Outcome::kShed
                                                              : outcome_of(pending.reply.error());
  }
  metrics_.finish(job.step.model, job.tenant, finished);
}

void Engine::deliver(Pending pending) {
  if (pending.reply) {
    uint64_t size = 0;
    for (const Tensor& output : pending.reply->outputs) size += output.data.size();
    std::atomic<uint64_t>* total = &(*unread_bytes_)[index_of(pending.job.tenant)];
    pending.reply->receipt = std::make_shared<Receipt>(
        std::shared_ptr<std::atomic<uint64_t>>(unread_bytes_, total), size);
  }
  pending.job.stream->write(std::move(pending.reply));
}

}  // namespace rateio::engine
