#include "pool/pool.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "pool/served_class.h"

namespace rateio::pool {
namespace {

constexpr Duration kKeptApartFor = std::chrono::seconds(10);

// A run's charge, its answer and the start of the next.
constexpr size_t kUsualActions = 4;

template <typename Kind>
constexpr bool kIsOnlyForResidency =
    std::same_as<Kind, Inspected> || std::same_as<Kind, LoadFailed> ||
    std::same_as<Kind, Unloaded> || std::same_as<Kind, WorkerLost> || std::same_as<Kind, Resized> ||
    std::same_as<Kind, CopyLost> || std::same_as<Kind, MemoryRead>;

}  // namespace

void Pool::handle(Event event, Time now) {
  pass_time(now);
  std::visit(
      [&]<typename Kind>(Kind& alternative) {
        if constexpr (kIsOnlyForResidency<Kind>) {
          residency_.on(std::move(alternative));
          follow_residency();
          if constexpr (std::same_as<Kind, WorkerLost>) {
            lose_stages([&](const Stage& stage) {
              return settings(stage.model).sandbox == std::get<WorkerLost>(event).sandbox;
            });
          }
        } else {
          this->on(std::move(alternative));
        }
      },
      event);
}

std::vector<Action> Pool::decide(Time now) {
  pass_time(now);
  while (!expiries_.empty() && expiries_.begin()->first <= now) {
    answer(expiries_.begin()->second, Outcome::kTimedOut);
  }
  end_long_waits();
  for (const Class each : kClasses) triage(each);
  // A device may leave a step to a quicker one, which then takes another instead.
  for (bool again = true; again;) {
    next_wake_ = kNever;
    again = false;
    seat_sequences();
    for (auto& [device, wing] : wings_) wing.kept_from.reset();
    // A model's first card goes before its further ones, which it may keep for its next run.
    for (const bool is_wing : {false, true}) {
      for (const DeviceId device : devices_.ids()) {
        if (wings_.contains(device) == is_wing) again = serve(device) || again;
      }
    }
    again = plan_residency() || (again && devices_.size() > 1);
  }
  if (is_draining_) refuse_held_steps();
  shed_late_prompts();
  if (next_seating_ != kNever) wake_by(next_seating_);
  if (devices_.size() > 1) copy_hot_models();
  if (std::exchange(runs_may_be_unwanted_, false)) cancel_unwanted_runs();
  waits_.tell(actions_);

  if (residency_.next_plan() != kNever) wake_by(residency_.next_plan());
  if (!expiries_.empty()) wake_by(expiries_.begin()->first);
  if (!start_limits_.empty()) wake_by(start_limits_.begin()->first);
  // A run may overrun its estimate, and then no event says that those behind it are late.
  for (const Queue& each : queues_) {
    const Waiting* first = each.earliest();
    if (first != nullptr && !first->step.is_retry) wake_by(first->deadline + Duration(1));
  }
  if (actions_.empty()) return {};
  std::vector<Action> decided = std::exchange(actions_, {});
  actions_.reserve(kUsualActions);
  return decided;
}

void Pool::pass_time(Time now) {
  if (now == now_) return;
  const Duration elapsed = now - std::exchange(now_, now);
  residency_.pass_time(now);
  attribute_waiting(elapsed);
  for (const DeviceId device : devices_.ids()) {
    for (Lane& lane : devices_.lanes(device)) lane.pass_time(elapsed, settings_.floor);
  }
}

void Pool::on(Configured event) {
  RATEIO_CHECK(event.models.size() >= models_.size() && event.devices.size() >= devices_.size() &&
               event.tenants.size() >= quotas_.size());
  settings_ = std::move(event);
  devices_.configure(settings_);
  models_.resize(settings_.models.size());
  residency_.configure(settings_);
  searches_.resize(devices_.size());
  for (Queue& each : queues_) each.configure(settings_, now_);
  for (const auto& [key, group] : waits_.groups()) permit_if_stray(group.sample);
  // A sequence cannot move, so it ends on its device even if its tenant has lost that.
  for (const auto& [key, stage] : sequences_.stages()) {
    for (const RequestId id : sequences_.requests_on(stage)) {
      const Waiting& terms = requests_.at(id).terms;
      queue(terms.work_class).permit(terms.tenant, stage.device, now_);
      permit_if_stray(terms);
    }
  }
  quotas_.resize(settings_.tenants.size());
  apart_until_.resize(settings_.tenants.size());
  for (uint32_t tenant = 0; tenant < quotas_.size(); ++tenant) {
    uint32_t lanes = 0;
    for (const DeviceId device : devices_.ids()) {
      if (devices_.permits(TenantId{tenant}, device)) lanes += devices_.lanes(device).size();
    }
    quotas_[tenant].configure(settings_.tenants[tenant].quota, lanes, now_);
  }
  sandboxed_.clear();
  for (uint32_t index = 0; index < models_.size(); ++index) {
    const ModelSettings& model = settings_.models[index];
    for (const Copy& copy : devices_.copies(ModelId{index}))
      note_slack(ModelId{index}, copy.device);
    if (model.sandbox) sandboxed_.push_back(ModelId{index});
    if (!model.language) continue;
    for (const DeviceId wing : model.language->wings) wings_.try_emplace(wing);
  }
  chill_steps();
  warm_steps();
}

void Pool::permit_if_stray(const Waiting& waiting) {
  if (!devices_.is_stray(waiting)) return;
  for (const DeviceId device : settings(waiting.step.model).devices) {
    queue(waiting.work_class).permit(waiting.tenant, device, now_);
  }
}

void Pool::on(Draining event) {
  is_draining_ = true;
  residency_.on(event);
}

Waiting Pool::terms_of(const Arrived& event) const {
  const ModelSettings& model = settings(event.step.model);
  Class work_class =
      served_class(event.asked_class, settings_.tenants[index_of(event.tenant)], model);
  for (const Stop& stop : event.stops) {
    work_class = std::max(work_class, settings(stop.model).highest_class);
  }
  const bool has_slo = model.slo && work_class == model.highest_class;
  return {.request = event.request,
          .tenant = event.tenant,
          .work_class = work_class,
          .step = event.step,
          .arrived = event.at,
          .deadline = has_slo ? event.at + *model.slo : kNever,
          .expiry = event.expiry,
          .is_free = event.is_free,
          .rank = {.priority = event.priority}};
}

void Pool::refuse(const Waiting& newcomer, const Refusal& refusal) {
  actions_.emplace_back(Answer{.request = newcomer.request,
                               .outcome = refusal.outcome,
                               .retry_after = refusal.retry_after,
                               .served_as = newcomer.work_class,
                               .cause = cause_of_miss({.terms = newcomer}, refusal.outcome),
                               .shortage = refusal.shortage,
                               .about = refusal.about});
}

void Pool::on(const Arrived& event) {
  if (!event.stops.empty()) {
    begin_flow(event);
    return;
  }
  const ModelSettings& model = settings(event.step.model);
  Waiting waiting = terms_of(event);
  waiting.most_of_its_level = event.queue.most_of_its_level;
  waiting.goes_behind = event.queue.goes_behind;
  if (event.queue.longest_wait) waiting.start_by = now_ + *event.queue.longest_wait;
  const std::optional<Shortage> shortage = residency_.over_quota(event.step.model, event.tenant);
  const bool is_resident = !devices_.copies_for(waiting).empty();
  if (const std::optional<Refusal> refusal = shortage && is_resident
                                                 ? Refusal{Outcome::kModelTooLarge, {}, *shortage}
                                                 : admit(waiting)) {
    refuse(waiting, *refusal);
    return;
  }
  residency_.note_request(event.step.model, waiting.work_class);
  models_[index_of(event.step.model)].patience.on_arrival(now_);
  const size_t before = requests_.size();
  const auto request =
      spare_request_.insert(requests_, requests_.end(), event.request, Request{.terms = waiting});
  RATEIO_CHECK(requests_.size() > before);
  if (event.expiry != kNever) expiries_.emplace(event.expiry, event.request);
  if (waiting.start_by != kNever) start_limits_.emplace(waiting.start_by, event.request);
  if (model.language) {
    sequences_.admit(waiting);
    waiting.step.bytes = {};
  }
  // A model that answers late rather than shed keeps its requests in order.
  waiting.rank.background =
      !model.shed && backlog(waiting).totals(event.step.model).background_steps > 0;
  add(request->second, waiting);
}

void Pool::add(Request& request, const Waiting& waiting) {
  permit_if_stray(waiting);
  if (devices_.copies_for(waiting).empty()) {
    Waiting cold = waiting;
    // A load is no overload: it is answered late rather than refused.
    cold.sheddable = false;
    if (cold_.count_like(cold) == 0) residency_.wake();
    cold_.add(cold, now_);
    return;
  }
  if (waiting.step.is_feed() && !sequences_.at(waiting.sequence()).is_seated) {
    sequences_.line_up(waiting, now_);
    next_seating_ = now_;
    return;
  }
  queue(waiting.work_class).add(waiting, now_);
  Waits::Group& group = waits_.begin(waiting, request.delays, now_);
  // Its wait may be over before its turn to be sampled.
  if (waits_.is_crowded() && !group.holder) sample(group);
}

void Pool::advance(RequestId id, const StepResult& result) {
  Request& request = requests_.at(id);
  request.open_steps += result.next.size();
  --request.open_steps;
  if (result.failed) apart_until_[index_of(request.terms.tenant)] = now_ + kKeptApartFor;
  if (result.failed || request.open_steps == 0) {
    answer(id, result.failed ? Outcome::kFailed : Outcome::kDone);
    return;
  }
  if (open_sequences(id, result)) return;
  if (request.terms.named && !may_go_on(request, result)) return;
  request.paused = request.paused || result.paused;
  for (const Step& step : result.next) enqueue(id, step);
}

void Pool::enqueue(RequestId id, const Step& step) {
  const auto request = requests_.find(id);
  if (request == requests_.end()) return;
  Waiting waiting = request->second.terms;
  waiting.step = step;
  if (request->second.paused) {
    request->second.held_back.push_back(step);
  } else {
    // Shedding it now would throw away the work already done for it.
    waiting.sheddable = false;
    if (waiting.named) {
      follow_itinerary(request->second, waiting);
    } else {
      price(waiting);
    }
    add(request->second, waiting);
  }
}

void Pool::on(Resumed event) {
  const auto request = requests_.find(event.request);
  if (request == requests_.end()) return;
  request->second.paused = false;
  for (const Step& step : std::exchange(request->second.held_back, {})) {
    enqueue(event.request, step);
  }
}

void Pool::on(Cancelled event) {
  if (requests_.contains(event.request)) answer(event.request, Outcome::kCancelled);
}

void Pool::answer(RequestId id, Outcome outcome, const Shortage& shortage,
                  std::optional<ModelId> about) {
  auto entry = requests_.extract(id);
  Request& request = entry.mapped();
  const Waiting& terms = request.terms;
  if (request.open_steps > 0) {
    while (const Waiting* waiting = backlog(terms).find(id)) {
      waits_.end(queue(terms.work_class).remove(*waiting, now_), request.delays, now_);
    }
    take_cold_steps(id, request);
    if (!cramped_.empty()) residency_.wake();
    runs_may_be_unwanted_ = true;
    if (const auto run = request.run ? runs_.find(*request.run) : runs_.end(); run != runs_.end()) {
      for (const Lane& lane : devices_.lanes(run->second.device)) {
        const auto timing = std::ranges::find(lane.occupants(), run->first, &Lane::Occupant::run);
        if (timing != lane.occupants().end()) count_time(request, run->second, *timing);
      }
    }
  }
  if (settings(terms.step.model).language) {
    for (const SequenceId sequence : sequences_.dismiss(id)) end_sequence(sequence);
    quotas_[index_of(terms.tenant)].return_tokens(request.unused_tokens);
  }
  if (terms.named) --flows_[{terms.tenant, *terms.named, terms.work_class}];
  expiries_.erase({terms.expiry, id});
  start_limits_.erase({terms.start_by, id});
  Duration retry_after = outcome == Outcome::kShed ? backlog_time(terms) : Duration::zero();
  if (outcome == Outcome::kOverDeviceTimeQuota) {
    retry_after = quotas_[index_of(terms.tenant)].spent_until() - now_;
  }
  actions_.emplace_back(
      Answer{.request = id,
             .outcome = outcome,
             .device_time = request.device_time,
             .retry_after = retry_after,
             .load = request.delays.loading,
             .served_as = terms.work_class,
             .cause = request.cause ? *request.cause : cause_of_miss(request, outcome),
             .shortage = shortage,
             .about = about});
  spare_request_.keep(std::move(entry));
}

}  // namespace rateio::pool
