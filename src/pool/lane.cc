#include "pool/lane.h"

#include <utility>

namespace rateio::pool {
namespace {

constexpr Duration kFullTolerance = std::chrono::milliseconds(100);

// Pausing and resuming costs the caches, so a slice is worth at least this.
constexpr Duration kShortestSlice = std::chrono::milliseconds(4);
// With no SLO to go by, none is longer than this or than the batch before it.
constexpr Duration kLongSlice = std::chrono::milliseconds(25);
constexpr Duration kMostOwed = std::chrono::minutes(1);
// A floor is kept over about this long.
constexpr Duration kFloorMemory = std::chrono::seconds(1);

}  // namespace

Duration Lane::Occupant::remaining() const {
  return std::max({expected - progress, progress - 2 * expected, Duration::zero()});
}

void Lane::pass_time(Duration elapsed, const ByClass<double>& floor) {
  // A quick run takes its time only from the one that would be running but for it.
  const Occupant* top = nullptr;
  const Occupant* beneath = nullptr;
  for (const Occupant& occupant : occupants_) {
    if (occupant.work_class == Class::kOnline) beneath = std::exchange(top, &occupant);
  }
  for (Occupant& occupant : occupants_) {
    const Duration gained = scaled(elapsed, occupant.speed);
    occupant.progress += gained;
    occupant.paused += elapsed - gained;
    occupant.is_long = occupant.is_long || occupant.progress > 2 * occupant.expected + kLongStep;
    const Duration spent = scaled(elapsed - gained, occupant.price);
    if (&occupant == beneath && !top->is_long) occupant.tolerance -= spent;
    occupant.tolerance = std::min(kFullTolerance, occupant.tolerance + gained);
    occupant.tolerance_of_long =
        std::min(kFullTolerance, occupant.tolerance_of_long + gained - spent);
  }
  for (const Class lower : std::span(kClasses).subspan(1)) {
    const double part = floor[index_of(lower)];
    if (part == 0) continue;
    const Occupant* occupant = occupant_of(lower);
    const double speed = occupant != nullptr ? occupant->speed : 0;
    Duration& owed = owed_[index_of(lower)];
    // Time that nobody else wanted is remembered for less long than time taken from another class.
    const Duration least =
        speed == 1 ? std::min(owed, -scaled(kFloorMemory, part)) : Duration::min();
    const Duration most = wanted_[index_of(lower)] ? kMostOwed : Duration::zero();
    owed = std::clamp(owed + scaled(elapsed, part - speed), least, most);
  }
}

uint32_t Lane::occupy(RunId run, Class work_class, Duration expected, bool is_long, Time now) {
  uint32_t seat = work_class == Class::kOnline ? 0 : kOnlineSeats + index_of(work_class) - 1;
  while (std::ranges::contains(occupants_, seat, &Occupant::seat)) ++seat;
  occupants_.push_back({.run = run,
                        .work_class = work_class,
                        .seat = seat,
                        .started = now,
                        .expected = expected,
                        .is_long = is_long,
                        .tolerance = kFullTolerance,
                        .tolerance_of_long = kFullTolerance});
  if (work_class == Class::kOnline && !is_long) last_quick_run_ = expected;
  for (const Class lower : kClasses) may_slice_[index_of(lower)] |= lower > work_class;
  set_speeds();
  return seat;
}

Lane::Occupant Lane::release(RunId run) {
  const auto found = std::ranges::find(occupants_, run, &Occupant::run);
  const Occupant released = *found;
  occupants_.erase(found);
  set_speeds();
  return released;
}

void Lane::set_price(RunId run, double price) {
  std::ranges::find(occupants_, run, &Occupant::run)->price = price;
}

void Lane::set_speeds() {
  Occupant* top = nullptr;
  for (Occupant& occupant : occupants_) {
    if (top == nullptr || occupant.work_class <= top->work_class) top = &occupant;
  }
  // The kernel knows only one rank below normal, and splits a core evenly within it.
  const bool split = top != nullptr && top->work_class != Class::kOnline && !is_card_;
  for (Occupant& occupant : occupants_) {
    const double alone = &occupant == top ? 1 : 0;
    occupant.speed = split ? 1.0 / static_cast<double>(occupants_.size()) : alone;
  }
}

const Lane::Occupant* Lane::occupant_of(Class work_class) const {
  const auto found = std::ranges::find(occupants_, work_class, &Occupant::work_class);
  return found == occupants_.end() ? nullptr : &*found;
}

uint32_t Lane::online_runs() const {
  return std::ranges::count(occupants_, Class::kOnline, &Occupant::work_class);
}

const Lane::Occupant* Lane::last_online() const {
  const auto found = std::ranges::find_last(occupants_, Class::kOnline, &Occupant::work_class);
  return found.empty() ? nullptr : &found.front();
}

Duration Lane::shortest_outlook() const {
  Duration shortest = kLongestDuration;
  for (const Occupant& occupant : occupants_) {
    if (occupant.work_class == Class::kOnline) shortest = std::min(shortest, occupant.outlook());
  }
  return shortest;
}

bool Lane::is_open_to(Class work_class) const {
  if (kept_for_) return work_class == kept_for_ && occupant_of(work_class) == nullptr;
  return std::ranges::none_of(
      occupants_, [&](const Occupant& occupant) { return occupant.work_class <= work_class; });
}

Duration Lane::busy_for(Class work_class, Time now) const {
  Duration busy = kept_for_ && kept_for_ != work_class ? slice_ends_ - now : Duration::zero();
  for (const Occupant& occupant : occupants_) {
    if (occupant.work_class <= work_class) busy += occupant.remaining();
  }
  return busy;
}

void Lane::keep_floors(const Claims& claims, const ByClass<double>& floor, Time now) {
  for (const Class each : kClasses) {
    wanted_[index_of(each)] = claims.waiting[index_of(each)] || occupant_of(each) != nullptr;
  }
  if (kept_for_ && (now >= slice_ends_ || !wanted_[index_of(*kept_for_)])) {
    kept_for_.reset();
    slice_ends_ = kNever;
  }
  if (kept_for_ || online_runs() > 0) return;
  for (const Class lower : std::span(kClasses).subspan(1)) {
    const size_t index = index_of(lower);
    if (floor[index] == 0 || !wanted_[index] || (claims.is_pressed && !may_slice_[index])) continue;
    if (owed_[index] < kShortestSlice) continue;

    kept_for_ = lower;
    const Duration longest =
        claims.online_slack ? *claims.online_slack / 2 : std::max(kLongSlice, last_quick_run_);
    const double speed = !is_card_ && wanted_[1] && wanted_[2] ? 0.5 : 1;
    slice_ends_ = now + std::min(longest, scaled(owed_[index], 1 / (speed * (1 - floor[index]))));
    may_slice_[index] = false;
    return;
  }
}

}  // namespace rateio::pool
