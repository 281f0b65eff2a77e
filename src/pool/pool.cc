#include "pool/pool.h"

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace rateio::pool {

void Pool::handle(Event event, Time now) {
  std::visit([&](auto& alternative) { this->on(std::move(alternative), now); }, event);
}

std::vector<Action> Pool::decide(Time now) {
  while (!expiries_.empty() && expiries_.begin()->first <= now) {
    answer(expiries_.begin()->second, Outcome::kTimedOut);
  }
  next_wake_ = kNever;
  triage(now);
  for (uint32_t index = 0; index < devices_.size(); ++index) {
    const DeviceId device{index};
    while (devices_.free_lanes(device) > 0 && dispatch(device, now)) triage(now);
  }
  background_since_ = backlog_.first_background() == backlog_.line().end()
                          ? kNever
                          : std::min(background_since_, now);
  if (std::exchange(runs_may_be_unwanted_, false)) cancel_unwanted_runs();

  if (!expiries_.empty()) next_wake_ = std::min(next_wake_, expiries_.begin()->first);
  // A run may overrun its estimate, and then no event says that those behind it are late.
  if (const auto first = backlog_.line().begin();
      first != backlog_.first_background() && !first->second.step.is_retry) {
    next_wake_ = std::min(next_wake_, std::max(first->second.deadline, now) + Duration(1));
  }
  return std::exchange(actions_, {});
}

void Pool::on(Configured event, Time /*now*/) {
  const size_t known_models = models_.size();
  const size_t known_devices = devices_.size();
  RATEIO_CHECK(event.models.size() >= known_models && event.devices.size() >= known_devices);
  max_queued_ = event.max_queued;
  while (devices_.size() < event.devices.size()) devices_.add(event.devices[devices_.size()].lanes);
  models_.resize(event.models.size());
  for (uint32_t model = 0; model < models_.size(); ++model) {
    models_[model].settings = event.models[model];
    for (uint32_t device = 0; device < devices_.size(); ++device) {
      if (devices_.is_lost(DeviceId{device})) continue;
      if (model >= known_models || device >= known_devices) {
        actions_.emplace_back(LoadModel{ModelId{model}, DeviceId{device}});
      } else {
        devices_.set_slack(ModelId{model}, DeviceId{device}, event.models[model].slo);
      }
    }
  }
}

void Pool::on(Loaded event, Time /*now*/) {
  if (devices_.is_lost(event.device)) return;
  devices_.place(event.model, event.device, event.max_batch);
  devices_.set_slack(event.model, event.device, models_[index_of(event.model)].settings.slo);
}

void Pool::on(const Arrived& event, Time now) {
  const Step& step = event.step;
  if (devices_.copies(step.model).empty()) {
    actions_.emplace_back(Answer{event.request, Outcome::kUnavailable});
    return;
  }
  Model& model = models_[index_of(step.model)];
  const std::optional<Duration> slo = model.settings.slo;
  Waiting waiting{.request = event.request,
                  .tenant = event.tenant,
                  .step = step,
                  .arrived = event.at,
                  .deadline = slo ? event.at + *slo : kNever,
                  .expiry = event.expiry,
                  .sheddable = slo && model.settings.shed &&
                               (backlog_.totals(step.model).background_steps > 0 ||
                                !is_due_a_trial(step, *slo, now)),
                  .cost = cost_of(step)};
  demand_.add(waiting.cost, now);
  if (const auto outcome = refusal(waiting, now)) {
    actions_.emplace_back(
        Answer{.request = event.request, .outcome = *outcome, .backlog = backlog_time(step.model)});
    return;
  }
  model.patience.on_arrival(now);
  RATEIO_CHECK(requests_.emplace(event.request, Request{.terms = waiting}).second);
  if (event.expiry != kNever) expiries_.emplace(event.expiry, event.request);
  // A model that answers late rather than shed keeps its requests in order.
  waiting.rank.background =
      !model.settings.shed && backlog_.totals(step.model).background_steps > 0;
  backlog_.add(waiting);
}

void Pool::on(const RunFinished& event, Time now) {
  const auto entry = runs_.extract(event.run);
  if (entry.empty()) return;  // Its device was lost.
  const Run& run = entry.mapped();
  RATEIO_CHECK(event.results.size() == run.steps.size());
  for (const LaneId lane : run.lanes) devices_.release(run.device, lane);

  uint32_t rows_left = 0;
  for (const Waiting& member : run.steps) rows_left += member.step.rows;
  if (run.started == background_started_ && run.steps.front().rank.background) {
    background_took_ = (now - run.started) / devices_.lanes(run.device);
  }
  if (event.complete) learn(run, rows_left, now);

  Duration time_left = event.device_time;
  for (size_t i = 0; i < run.steps.size(); ++i) {
    const Waiting& member = run.steps[i];
    const Duration part = scaled(time_left, static_cast<double>(member.step.rows) / rows_left);
    time_left -= part;
    rows_left -= member.step.rows;
    actions_.emplace_back(Charge{member.tenant, member.step.model, run.device, part});
    if (const auto request = requests_.find(member.request); request != requests_.end()) {
      request->second.device_time += part;
      advance(member.request, event.results[i]);
    }
  }
}

void Pool::learn(const Run& run, uint32_t rows, Time now) {
  Step whole = run.steps.front().step;
  whole.rows = rows;
  devices_.observe(whole, run.device, now - run.started);
  const Predictor& predictor = devices_.copy(whole.model, run.device)->predictor;
  if (const auto slo = models_[index_of(whole.model)].settings.slo) {
    devices_.set_slack(whole.model, run.device, *slo - predictor.promise(1, whole.row_size));
  }
  // Steps that came before there was anything to go by were priced at nothing, or at a cold run.
  if (predictor.runs() <= 2) {
    backlog_.reprice(whole.model, [&](const Step& step) { return cost_of(step); });
  }
}

void Pool::advance(RequestId id, const StepResult& result) {
  Request& request = requests_.at(id);
  request.open_steps += result.next.size();
  --request.open_steps;
  if (result.failed || request.open_steps == 0) {
    answer(id, result.failed ? Outcome::kFailed : Outcome::kDone);
    return;
  }
  request.paused = request.paused || result.paused;
  for (const Step& step : result.next) enqueue(id, step);
}

void Pool::enqueue(RequestId id, const Step& step) {
  const auto request = requests_.find(id);
  if (request == requests_.end()) return;
  if (devices_.copies(step.model).empty()) {
    answer(id, Outcome::kUnavailable);
  } else if (request->second.paused) {
    request->second.held_back.push_back(step);
  } else {
    Waiting waiting = request->second.terms;
    waiting.step = step;
    waiting.cost = cost_of(step);
    // Shedding it now would throw away the work already done for it.
    waiting.sheddable = false;
    backlog_.add(waiting);
  }
}

void Pool::on(Resumed event, Time /*now*/) {
  const auto request = requests_.find(event.request);
  if (request == requests_.end()) return;
  request->second.paused = false;
  for (const Step& step : std::exchange(request->second.held_back, {})) {
    enqueue(event.request, step);
  }
}

void Pool::on(Cancelled event, Time /*now*/) {
  if (requests_.contains(event.request)) answer(event.request, Outcome::kCancelled);
}

void Pool::on(DeviceLost event, Time /*now*/) {
  devices_.lose(event.device);
  std::vector<RequestId> stranded;
  for (const auto& [rank, waiting] : backlog_.line()) {
    if (devices_.copies(waiting.step.model).empty()) stranded.push_back(waiting.request);
  }
  for (const RequestId id : stranded) {
    if (requests_.contains(id)) answer(id, Outcome::kUnavailable);
  }
  for (const auto& [id, run] : runs_) {
    if (run.device != event.device) continue;
    for (const Waiting& member : run.steps) enqueue(member.request, member.step);
  }
  std::erase_if(runs_, [&](const auto& run) { return run.second.device == event.device; });
}

void Pool::answer(RequestId id, Outcome outcome) {
  const auto entry = requests_.extract(id);
  const Request& request = entry.mapped();
  if (request.open_steps > 0) {
    backlog_.remove(id);
    runs_may_be_unwanted_ = true;
  }
  expiries_.erase({request.terms.expiry, id});
  const Duration backlog =
      outcome == Outcome::kShed ? backlog_time(request.terms.step.model) : Duration::zero();
  actions_.emplace_back(Answer{id, outcome, request.device_time, backlog});
}

void Pool::cancel_unwanted_runs() {
  const auto is_wanted = [&](const Waiting& member) { return requests_.contains(member.request); };
  for (auto& [id, run] : runs_) {
    if (run.cancelled || std::ranges::any_of(run.steps, is_wanted)) continue;
    run.cancelled = true;
    actions_.emplace_back(CancelRun{id, run.lanes.front()});
  }
}

}  // namespace rateio::pool
