// The pool's side of residency: steps that wait for their model, as copies come and go.
#include <utility>

#include "pool/pool.h"

namespace rateio::pool {
namespace {

// A model is hot once it has waited for this part of the time while a device without it was free.
constexpr double kHot = 0.25;
constexpr Duration kHeatCheck = std::chrono::milliseconds(50);
// At one time, of the waiting models and of each one's tenants.
constexpr size_t kMostAskedForACopy = 8;

}  // namespace

void Pool::on(const Loaded& event) {
  if (!residency_.on(event)) {
    follow_residency();
    return;
  }
  devices_.place(event);
  note_held(event.model, event.device, true);
  note_slack(event.model, event.device);
  if (event.capacity) {
    sequences_.open_stage(event.model, event.device, *event.capacity);
    next_seating_ = now_;
  }
  warm_steps();
}

void Pool::note_held(ModelId model, DeviceId device, bool is_held) {
  for (Queue& each : queues_) each.set_held(model, device, is_held, now_);
}

void Pool::on(DeviceLost event) {
  residency_.on(event);
  follow_residency();
  lose_stages([&](const Stage& stage) {
    return stage.device == event.device ||
           std::ranges::contains(settings(stage.model).language->wings, event.device);
  });
  devices_.lose(event.device);
  for (auto next = runs_.begin(); next != runs_.end();) {
    if ((next++)->second.device != event.device) continue;
    const auto entry = runs_.extract(std::prev(next));
    const Run& run = entry.mapped();
    release_lanes(entry.key(), run);
    residency_.end_run(run.lease);
    for (const Waiting& member : run.steps) enqueue(member.request, member.step);
  }
}

void Pool::on(const Described& event) {
  const auto request = requests_.find(event.request);
  if (request == requests_.end()) return;
  if (!event.step) {
    answer(event.request, Outcome::kDone);
    return;
  }
  for (ColdSteps::Entry& entry : cold_.take(event.request)) {
    request->second.terms.step = entry.waiting.step = *event.step;
    cold_.add(entry.waiting, entry.since);
  }
}

// Queues the cold steps that now have a copy.
void Pool::warm_steps() {
  std::vector<RequestId> warm;
  for (const auto& [key, group] : cold_.groups()) {
    if (devices_.copies_for(group.begin()->second.waiting).empty()) continue;
    std::ranges::copy(cold_.requests_of(key), std::back_inserter(warm));
  }
  for (const RequestId id : warm) {
    Request& request = requests_.at(id);
    for (Waiting& waiting : take_cold_steps(id, request)) {
      price(waiting);
      add(request, waiting);
    }
  }
}

std::vector<Waiting> Pool::take_cold_steps(RequestId id, Request& request) {
  std::vector<Waiting> steps;
  Time since = now_;
  for (const ColdSteps::Entry& entry : cold_.take(id)) {
    steps.push_back(entry.waiting);
    since = std::min(since, entry.since);
  }
  request.delays.loading += now_ - since;
  return steps;
}

// Takes the steps that no longer have a copy out of the queues.
void Pool::chill_steps() {
  const auto has_no_copy = [&](const Waiting& each) { return devices_.copies_for(each).empty(); };
  std::vector<const Waiting*> chilled;
  for (const auto& [key, group] : waits_.groups()) {
    const ModelId model = group.sample.step.model;
    if (!settings(model).language && !devices_.copies_for(group.sample).empty()) continue;
    for (const Waiting* waiting : backlog(group.sample).steps(model)) {
      if (has_no_copy(*waiting)) chilled.push_back(waiting);
    }
  }
  for (const Waiting& waiting : sequences_.take_from_lines(has_no_copy)) {
    add(requests_.at(waiting.request), waiting);
  }
  for (const Waiting* each : chilled) {
    const Waiting waiting = queue(each->work_class).remove(*each, now_);
    Request& request = requests_.at(waiting.request);
    waits_.end(waiting, request.delays, now_);
    add(request, waiting);
  }
}

void Pool::follow_residency() {
  bool has_withdrawn = false;
  for (Action& action : residency_.take_actions()) {
    if (const auto* gone = std::get_if<Withdrawn>(&action)) {
      withdraw(*gone);
      has_withdrawn = true;
    }
    actions_.push_back(std::move(action));
  }
  if (has_withdrawn) chill_steps();
}

// Returns whether it made a plan, after which other steps may be able to start.
bool Pool::plan_residency() {
  follow_residency();
  if (residency_.next_plan() > now_) return false;
  time_out_waits();
  std::vector<Residency::Want> wants = gather_wants();
  Residency::Queued queued;
  for (const Class each : kClasses) {
    for (const ModelId model : queue(each).models()) queued.try_emplace(queued.end(), model, each);
  }
  residency_.plan(wants, queued);
  follow_residency();
  for (const Residency::Want& want : wants) {
    if (!want.refusal) continue;
    for (const RequestId id : cold_.requests_of({want.tenant, want.model, want.work_class})) {
      if (requests_.contains(id)) answer(id, *want.refusal, want.shortage, want.model);
    }
  }
  return true;
}

void Pool::time_out_waits() {
  const Time too_long_ago = now_ - settings_.load_timeout;
  std::vector<std::pair<RequestId, ModelId>> timed_out;
  for (const auto& [key, group] : cold_.groups()) {
    for (const auto& [order, entry] : group) {
      if (entry.since > too_long_ago) break;
      timed_out.emplace_back(entry.waiting.request, entry.waiting.step.model);
    }
  }
  std::erase_if(cramped_, [&](const auto& entry) { return !is_still_cramped(entry.second); });
  for (const auto& [key, want] : cramped_) {
    if (!want.room || want.since > too_long_ago) continue;
    timed_out.emplace_back(want.room->request, want.model);
    // So too those that have waited behind it all along, and would fare no better.
    const Copy& copy = *devices_.copy(want.model, want.room->device);
    for (const auto& [rank, other] : queue(want.work_class).backlog(want.tenant).line()) {
      if (other.step.model == want.model && other.arrived <= want.since + settings_.max_wait &&
          memory_needed(other, copy) > residency_.room_for(other, copy.device)) {
        timed_out.emplace_back(other.request, want.model);
      }
    }
  }
  for (const auto& [id, model] : timed_out) {
    if (requests_.contains(id)) answer(id, Outcome::kWaitedForMemory, {}, model);
  }
}

std::vector<Residency::Want> Pool::gather_wants() const {
  std::vector<Residency::Want> wants = short_of_quota_;
  for (const auto& [key, group] : cold_.groups()) {
    const auto [tenant, model, work_class] = key;
    wants.push_back({model, tenant, work_class, group.begin()->second.since});
  }
  for (const auto& [key, want] : cramped_) {
    if (is_still_cramped(want)) wants.push_back(want);
  }
  return wants;
}

void Pool::copy_hot_models() {
  for (const ModelId model : wanted_) models_[index_of(model)].heat.add(now_ - wanted_at_, now_);
  wanted_.clear();
  wanted_at_ = now_;
  for (const DeviceId device : devices_.ids()) {
    const auto wanted = wanted_on(device);
    if (!wanted || std::ranges::contains(wanted_, wanted->first)) continue;
    const auto [model, tenant] = *wanted;
    if (Demand& heat = models_[index_of(model)].heat; heat.lanes(now_) >= kHot) {
      heat = {};
      residency_.copy(model, device, tenant);
    } else {
      wanted_.push_back(model);
      wake_by(now_ + kHeatCheck);
    }
  }
}

// A model that waits for other devices while this one could be running it, and a tenant who would
// have it run here. The search stays with the model that it last found, so that it can grow hot.
std::optional<std::pair<ModelId, TenantId>> Pool::wanted_on(DeviceId device) {
  for (const Class each : kClasses) {
    const std::span<const ModelId> models = queue(each).models();
    if (models.empty() || devices_.count_open_lanes(device, each) == 0) continue;
    ModelId& from = searches_[index_of(device)].wanted_from[index_of(each)];
    const size_t first = std::ranges::lower_bound(models, from) - models.begin();
    const size_t asked = std::min(models.size(), kMostAskedForACopy);
    for (size_t place = first; place < first + asked; ++place) {
      from = models[place % models.size()];
      if (const auto tenant = would_use(from, each, device)) return std::pair(from, *tenant);
    }
    from = models[(first + asked) % models.size()];
  }
  return std::nullopt;
}

// One whose waiting steps could run on the device, if it had a copy of the model.
std::optional<TenantId> Pool::would_use(ModelId model, Class work_class, DeviceId device) const {
  if (devices_.copy(model, device) != nullptr || !residency_.could_copy(model, device)) return {};
  const std::span<const TenantId> tenants = queue(work_class).tenants_of(model);
  for (size_t asked = 0; asked < std::min(tenants.size(), kMostAskedForACopy); ++asked) {
    // Each run moves the start on, so that in a crowd it is not always the same few.
    const TenantId tenant = tenants[(next_run_ + asked) % tenants.size()];
    // Another copy would only take more of a quota that its steps are short of.
    if (devices_.permits(tenant, device) && !is_held_back(tenant) &&
        !cramped_.contains({tenant, model, work_class})) {
      return tenant;
    }
  }
  return {};
}

}  // namespace rateio::pool
