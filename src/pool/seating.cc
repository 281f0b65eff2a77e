// The pool's rules for whose sequences are in a KV cache.
#include "pool/pool.h"

namespace rateio::pool {
namespace {

// Memory comes free within a quota with no event of a language model's to say so.
constexpr Duration kQuotaCheck = std::chrono::milliseconds(50);

// One that needs more than its tenant's part of the cache waits this many times as long, before
// others are kept out for it.
constexpr int kWaitsOfAHugePrompt = 30;

Bytes size_of_cells(uint64_t cells, const Stage& stage) {
  return {cells * stage.capacity.cell_size.count};
}

// Nobody leaves in the middle of a run. Returns whether the feed may put others out now.
bool claim(Stage& stage, const Waiting& feed) {
  if (stage.run)
    stage.wanted_by = std::min(stage.wanted_by.value_or(feed.work_class), feed.work_class);
  return !stage.run;
}

}  // namespace

void Pool::seat_sequences() {
  if (next_seating_ > now_) return;
  short_of_quota_.clear();
  refuse_throttled_on_draining_copies();
  for (auto& [key, stage] : sequences_.stages()) {
    stage.wanted_by.reset();
    if (!stage.run) trim(stage);
  }
  std::set<std::pair<ModelId, Class>> waiting;
  for (const auto& [key, line] : sequences_.lines()) {
    waiting.emplace(std::get<ModelId>(key), std::get<Class>(key));
  }
  std::optional<ModelId> full;
  for (const auto& [model, work_class] : waiting) {
    if (full != model && !seat_class(model, work_class)) full = model;
  }
  next_seating_ = short_of_quota_.empty() ? kNever : now_ + kQuotaCheck;
  const auto look_again_for = [&](TenantId tenant) {
    const Quota& quota = quotas_[index_of(tenant)];
    const Time held_until = std::max(quota.spent_until(), quota.throttled_until());
    if (held_until > now_) next_seating_ = std::min(next_seating_, held_until);
  };
  for (const auto& [key, line] : sequences_.lines()) look_again_for(std::get<TenantId>(key));
  for (auto& [key, stage] : sequences_.stages()) {
    for (const Sequence* sequence : stage.seated) look_again_for(sequence->next.tenant);
    if (!stage.run || devices_.is_card(stage.device)) continue;
    hurry_lower_class(stage);
    restart_prompts(stage);
  }
  if (!short_of_quota_.empty()) residency_.wake();
}

// Tenants with the fewest seats for their shares go first. Returns false if one is left without
// room.
bool Pool::seat_class(ModelId model, Class work_class) {
  std::map<TenantId, double> seats;
  uint32_t cells = 0;
  for (const auto& [key, stage] : sequences_.stages()) {
    if (stage.model != model) continue;
    cells = std::max(cells, stage.capacity.cells);
    for (const Sequence* sequence : stage.seated) {
      if (sequence->next.work_class == work_class) ++seats[sequence->next.tenant];
    }
  }
  const auto& lines = sequences_.lines();
  std::set<std::tuple<double, Time, TenantId>> order;
  const auto consider = [&](TenantId tenant) {
    const auto line = lines.find({model, work_class, tenant});
    if (line == lines.end() || is_held_back(tenant)) return;
    order.emplace(seats[tenant] / settings_.tenants[index_of(tenant)].share,
                  std::get<Time>(*line->second.begin()), tenant);
  };
  for (auto line = lines.lower_bound({model, work_class, {}});
       line != lines.end() && line->first <= std::tuple(model, work_class, TenantId{UINT32_MAX});
       ++line) {
    consider(std::get<TenantId>(line->first));
  }
  bool all_have_room = true;
  while (!order.empty()) {
    const TenantId tenant = std::get<TenantId>(order.extract(order.begin()).value());
    const auto line = lines.find({model, work_class, tenant});
    if (line == lines.end()) continue;
    Sequence& first = sequences_.at(std::get<SequenceId>(*line->second.begin()));
    const Seating seating = try_to_seat(first);
    if (seating == Seating::kSeated || seating == Seating::kRefused) {
      seats[tenant] += seating == Seating::kSeated ? 1 : 0;
      consider(tenant);
    } else if (seating == Seating::kNoRoom) {
      all_have_room = false;
      // Or small ones would keep a large one out for ever.
      const bool is_modest = uint64_t{first.tokens} * seats.size() <= cells;
      if (now_ - first.since >= settings_.max_wait * (is_modest ? 1 : kWaitsOfAHugePrompt)) break;
    }
  }
  return all_have_room;
}

Stage::Rules Pool::rules_for(const Stage& stage, Class work_class) const {
  const ModelSettings& model = settings(stage.model);
  Stage::Rules rules{now_, stage.capacity.seats, settings_.max_wait,
                     [this](TenantId tenant) { return settings_.tenants[index_of(tenant)].share; },
                     [this](TenantId tenant) { return is_held_back(tenant); }};
  if (model.language->next_token && work_class == model.highest_class) {
    rules.seats =
        seats_within(*model.language->next_token, devices_.copy(stage.model, stage.device)->pace,
                     stage.decodes(work_class), rules.seats);
  }
  return rules;
}

// kSeated says only that its tenant's quota has room for it.
Pool::Seating Pool::find_quota(const Sequence& sequence, std::span<Stage* const> stages) {
  const Waiting feed = sequence.next;
  const Stage& first = *stages.front();
  const Bytes cells = size_of_cells(sequence.tokens, first);
  const Bytes most = residency_.most_for_cells(first.model, feed.tenant, first.device);
  if (const Bytes needed = cells + first.capacity.cell_size; needed > most) {
    answer(feed.request, Outcome::kPromptTooLarge,
           {Shortage::Limit::kQuota, first.device, needed, most});
    return Seating::kRefused;
  }
  const auto has_room = [&] { return cells <= residency_.ledger().room(feed.tenant); };
  // Within a quota too, a lower class makes way.
  for (Stage* stage : stages) {
    while (!has_room()) {
      Sequence* own = stage->first_to_go(rules_for(*stage, feed.work_class), feed.tenant);
      if (own == nullptr || own->next.work_class <= feed.work_class || !claim(*stage, feed)) break;
      displace(*own, *stage);
    }
  }
  if (has_room()) return Seating::kSeated;

  // With none of its tenant's sequences to wait for, it keeps no evicted copy, nor waits for ever.
  const auto has_its_tenant = [&](const Stage* stage) {
    return stage->cells_used(feed.tenant) > 0;
  };
  const bool is_draining = devices_.copy(first.model, first.device)->is_draining;
  if (std::ranges::none_of(stages, has_its_tenant) &&
      (is_draining || now_ - sequence.since >= settings_.load_timeout)) {
    answer(feed.request, is_draining ? Outcome::kInterrupted : Outcome::kWaitedForMemory);
    return Seating::kRefused;
  }
  short_of_quota_.push_back({feed.step.model,
                             feed.tenant,
                             feed.work_class,
                             sequence.since,
                             {{feed.request, first.device, cells, true}}});
  return Seating::kNoQuota;
}

Pool::Seating Pool::try_to_seat(Sequence& sequence) {
  const Waiting feed = sequence.next;
  std::vector<Stage*> stages;
  for (const Copy& copy : devices_.copies_for(feed)) {
    if (Stage* stage = sequences_.stage(feed.step.model, copy.device);
        sequence.tokens <= stage->capacity.context) {
      stages.push_back(stage);
    }
  }
  // It was checked against a copy with a longer context.
  if (stages.empty()) {
    answer(feed.request, Outcome::kInterrupted);
    return Seating::kRefused;
  }
  std::ranges::stable_sort(stages, {}, [](const Stage* stage) { return stage->seated.size(); });
  if (const Seating quota = find_quota(sequence, stages); quota != Seating::kSeated) return quota;
  for (const bool may_displace : {false, true}) {
    for (Stage* stage : stages) {
      const auto leavers = stage->make_way_for(sequence, rules_for(*stage, feed.work_class));
      if (!leavers || (!leavers->empty() && (!may_displace || !claim(*stage, feed)))) continue;
      for (Sequence* leaver : *leavers) displace(*leaver, *stage);
      seat(sequence, *stage);
      return Seating::kSeated;
    }
  }
  return Seating::kNoRoom;
}

void Pool::seat(Sequence& sequence, Stage& stage) {
  Waiting& feed = sequence.next;
  sequences_.leave_line(feed.sequence());
  if (!sequence.hold) {
    sequence.hold = residency_.hold(stage.model, stage.device, feed.work_class);
    feed.device = stage.device;
    // So that it hides neither its tenant's new requests nor feeds of another copy.
    feed.step.batch_key = index_of(stage.device);
    ++stage.residents;
    const Bytes most = residency_.most_for_cells(stage.model, feed.tenant, stage.device);
    sequence.most_tokens = std::min<uint64_t>(
        stage.capacity.context, most.count / std::max<uint64_t>(1, stage.capacity.cell_size.count));
  }
  sequence.is_seated = true;
  sequence.since = now_;
  stage.seated.push_back(&sequence);
  residency_.lend(feed.tenant, size_of_cells(sequence.tokens, stage), +1);
  price(feed);
  add(requests_.at(feed.request), feed);
}

// Its cells are parked if there is host memory for them, and otherwise dropped.
void Pool::displace(Sequence& sequence, Stage& stage) {
  Waiting& feed = sequence.next;
  Request& request = requests_.at(feed.request);
  waits_.end(queue(feed.work_class).remove(*backlog(feed).find(feed.sequence()), now_),
             request.delays, now_);
  sequence.is_seated = false;
  std::erase(stage.seated, &sequence);
  residency_.lend(feed.tenant, size_of_cells(sequence.tokens, stage), -1);

  const Capacity& capacity = stage.capacity;
  const Bytes cells = size_of_cells(feed.step.position, stage) + capacity.seat_size;
  const Bytes most =
      size_of_cells(capacity.cells, stage) + Bytes{capacity.seats * capacity.seat_size.count};
  const bool is_card = devices_.is_card(stage.device);
  if (!sequence.has_run || sequence.parked > Bytes{}) {
    // The copy has none of its cells.
  } else if (stage.parked + cells <= most &&
             (is_card || cells <= residency_.ledger().room(stage.device))) {
    stage.departures.parked.push_back(feed.sequence());
    sequence.parked = cells;
    stage.parked = stage.parked + cells;
    if (!is_card) residency_.lend(stage.device, cells, +1);
  } else {
    stage.departures.dropped.push_back(feed.sequence());
    feed.step.rows = sequence.tokens;
    feed.step.position = 0;
    if (feed.step.kind == Step::Kind::kDecode) feed.step.kind = Step::Kind::kPrompt;
  }
  add(request, feed);
}

// Sequences have grown, perhaps beyond the cache or a quota.
void Pool::trim(Stage& stage) {
  const MemoryLedger& ledger = residency_.ledger();
  const auto is_over_quota = [&](const Sequence* sequence) {
    const TenantId tenant = sequence->next.tenant;
    return stage.capacity.cell_size > Bytes{} && ledger.of(tenant).held() > ledger.limit(tenant);
  };
  while (true) {
    const auto over = std::ranges::find_if(stage.seated, is_over_quota);
    const bool is_quota = over != stage.seated.end();
    if (!is_quota && stage.cells_used() <= stage.capacity.cells) return;
    const auto tenant = is_quota ? std::optional((*over)->next.tenant) : std::nullopt;
    displace(*stage.first_to_go(rules_for(stage, Class::kOnline), tenant), stage);
  }
}

}  // namespace rateio::pool
