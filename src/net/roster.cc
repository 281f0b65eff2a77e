#include "net/roster.h"

#include <fmt/format.h>

#include <algorithm>

namespace rateio::net {
namespace {

constexpr uint32_t kMostSparePlaces = 256;
constexpr uint32_t kMostStillOpen = 16;
// More than one, so that the count falls to a bound that has been lowered.
constexpr int kMostEvictedAtOnce = 8;

uint32_t spare_for(uint32_t limit) { return std::min(limit / 8, kMostSparePlaces); }

// The rest is for the ledger, models, workers and upstreams.
uint32_t places_among(uint64_t descriptors) {
  const uint64_t kept = std::min(std::clamp<uint64_t>(descriptors / 4, 128, 4096), descriptors / 2);
  return static_cast<uint32_t>(std::min<uint64_t>(descriptors - kept, INT32_MAX));
}

}  // namespace

void Roster::Place::wait_from(Time time) {
  if (slot_ != nullptr) slot_->waits_from.store(time, std::memory_order_relaxed);
}

std::optional<std::string> Roster::Place::claim(Party party) {
  if (slot_ == nullptr) return std::nullopt;
  const std::scoped_lock lock(roster_->mutex_);
  if (slot_->state != Slot::State::kCounted) return std::nullopt;
  for (Scope* scope : {slot_->listener, &roster_->all_}) {
    if (scope->of_party[party] >= scope->limit) return roster_->why_full(*scope);
  }
  roster_->set_state(*slot_, Slot::State::kFree);
  roster_->count(*slot_, party);
  return std::nullopt;
}

void Roster::Place::leave() {
  if (slot_ == nullptr) return;
  const std::scoped_lock lock(roster_->mutex_);
  roster_->set_state(*slot_, Slot::State::kFree);
  roster_->free_.push_back(std::exchange(slot_, nullptr));
}

Roster::Scope& Roster::add_listener(uint32_t limit) {
  const std::scoped_lock lock(mutex_);
  return listeners_.emplace_back(limit, spare_for(limit));
}

Roster::Entry Roster::enter(Scope& listener, Host& host, uint64_t descriptors, Time now) {
  const std::scoped_lock lock(mutex_);
  all_.spare = spare_for(places_among(descriptors));
  all_.limit = places_among(descriptors) - all_.spare;

  std::optional<std::string> shortage;
  bool is_refused = false;
  for (const Scope* scope : {&listener, &all_}) {
    if (is_refused || scope->count < scope->limit) continue;
    shortage = why_full(*scope);
    is_refused = !make_room(*scope, now);
  }

  if (free_.empty()) free_.push_back(&slots_.emplace_back());
  Slot& slot = *free_.back();
  free_.pop_back();
  slot.waits_from = Time::max();
  slot.listener = &listener;
  slot.host = &host;
  slot.id = next_id_++;
  if (is_refused) {
    if (refused_.size() == kMostRefused) evict(*refused_.front(), *shortage);
    set_state(slot, Slot::State::kRefused);
  } else {
    count(slot, Party::kStranger);
  }
  return {Place(*this, slot, slot.id), std::move(shortage), is_refused};
}

bool Roster::free_descriptors(Time now) {
  const std::scoped_lock lock(mutex_);
  while (!refused_.empty()) evict(*refused_.front(), why_no_descriptor());
  while (evicted_ < kMostEvictedAtOnce) {
    Slot* victim = choose_victim(all_, now, false);
    if (victim == nullptr) break;
    evict(*victim, why_no_descriptor());
  }
  return evicted_ > 0;
}

bool Roster::is_behind() const { return evicted_ >= kMostStillOpen; }

std::string Roster::why_no_descriptor() {
  return "the server has no file descriptor for another connection (ulimit -n)";
}

std::string Roster::why_full(const Scope& scope) const {
  if (&scope == &all_) return why_no_descriptor();
  return fmt::format("the server has its limit of {} connections open (limits.connections)",
                     scope.limit);
}

// Whether there is a place for one more.
bool Roster::make_room(const Scope& scope, Time now) {
  int evicted = 0;
  for (; evicted < kMostEvictedAtOnce && scope.count >= scope.limit; ++evicted) {
    const bool is_last_resort = evicted == 0 && scope.count >= scope.limit + scope.spare;
    Slot* victim = choose_victim(scope, now, is_last_resort);
    if (victim == nullptr) break;
    evict(*victim, why_full(scope));
  }
  return evicted > 0 || scope.count < scope.limit + scope.spare;
}

// Strangers past their grace go first, and then the party that has the most. One with less than
// half as many as the largest keeps its own, even if all of the largest's are busy.
Roster::Slot* Roster::choose_victim(const Scope& scope, Time now, bool is_last_resort) {
  uint32_t largest = 0;
  for (const auto& [party, own] : scope.of_party) largest = std::max(largest, own);
  const bool is_all = &scope == &all_;
  Slot* victim = nullptr;
  uint32_t highest = 0;
  Time earliest = Time::max();
  for (Slot& slot : slots_) {
    const Time since = slot.waits_from.load(std::memory_order_relaxed);
    if (slot.state != Slot::State::kCounted || since == Time::max()) continue;
    if (!is_all && slot.listener != &scope) continue;
    uint32_t rank = is_all ? *slot.in_all : *slot.in_listener;
    const bool is_stranger = slot.party == Party::kStranger;
    if (is_stranger && now - since >= kGrace) {
      rank = UINT32_MAX;
    } else if (2 * rank < largest && !(is_stranger && is_last_resort)) {
      continue;
    }
    if (rank < highest || (rank == highest && since >= earliest)) continue;
    victim = &slot;
    highest = rank;
    earliest = since;
  }
  return victim;
}

void Roster::count(Slot& slot, Party party) {
  slot.state = Slot::State::kCounted;
  slot.party = party;
  ++*(slot.in_listener = &slot.listener->of_party[party]);
  ++*(slot.in_all = &all_.of_party[party]);
  ++slot.listener->count;
  ++all_.count;
}

// To any state but kCounted.
void Roster::set_state(Slot& slot, Slot::State state) {
  if (slot.state == Slot::State::kCounted) {
    --*slot.in_listener;
    --*slot.in_all;
    --slot.listener->count;
    --all_.count;
  }
  if (slot.state == Slot::State::kRefused) std::erase(refused_, &slot);
  if (slot.state == Slot::State::kEvicted) --evicted_;
  slot.state = state;
  if (state == Slot::State::kRefused) refused_.push_back(&slot);
  if (state == Slot::State::kEvicted) ++evicted_;
}

void Roster::evict(Slot& slot, std::string why) {
  set_state(slot, Slot::State::kEvicted);
  slot.host->evict(slot.id, std::move(why));
}

}  // namespace rateio::net
