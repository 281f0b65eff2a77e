#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "pool/actions.h"

namespace rateio::pool {

// A step that takes longer than this alone is *long*: it may overtake, but not at the cost of
// others.
inline constexpr Duration kLongStep = std::chrono::milliseconds(20);

// A step overtakes only to save a wait of this much, and never one too short to be worth a change
// of threads.
inline constexpr Duration kShortestWaitSaved = std::chrono::milliseconds(5);
inline Duration too_long_for(Duration step) { return std::max(4 * step, kShortestWaitSaved); }

// A core, or a card: the runs that it holds, which of them is getting on, and what it owes the
// lower classes. All is as of the last pass_time().
class Lane {
 public:
  struct Occupant {
    RunId run{};
    Class work_class = Class::kOnline;
    uint32_t seat = 0;
    Time started;
    Duration expected{};
    // It was built around a step that is long, or may be.
    bool is_long = false;
    // The part of the lane that it has now.
    double speed = 1;
    // Together, the time since it started.
    Duration progress{};
    Duration paused{};
    // It may be overtaken while it has some of this left. Its own progress refills it, and each
    // moment that it is overtaken for costs `price` moments.
    Duration tolerance{};
    // The same for long steps, which would otherwise use up what quick ones need.
    Duration tolerance_of_long{};
    double price = 1;

    // How long it should still take. One far beyond its estimate is expected to go on as long
    // again.
    Duration remaining() const;
    // The same for one who would have to wait: a long run's estimate may be out by a long time.
    Duration outlook() const { return std::max(remaining(), progress / 4); }
  };

  Lane(LaneId id, bool is_card) : id_(id), is_card_(is_card) {}

  LaneId id() const { return id_; }
  void pass_time(Duration elapsed, const ByClass<double>& floor);

  // Requires a seat for the class: see is_open_to() and online_runs().
  uint32_t occupy(RunId run, Class work_class, Duration expected, bool is_long, Time now);
  Occupant release(RunId run);
  void set_price(RunId run, double price);

  // In the order that they started.
  std::span<const Occupant> occupants() const { return occupants_; }
  uint32_t online_runs() const;
  // Null with no online run.
  const Occupant* last_online() const;
  // The least outlook() of its online runs.
  Duration shortest_outlook() const;
  // A run of the class could start now, and would wait for nobody.
  bool is_open_to(Class work_class) const;
  // How long until then, if nothing else starts.
  Duration busy_for(Class work_class, Time now) const;

  struct Claims {
    // Which classes have a step that could start here.
    ByClass<bool> waiting{};
    // An online step is waiting that a second slice in a row would hurt.
    bool is_pressed = false;
    std::optional<Duration> online_slack;
  };

  // Starts or ends a slice in which the lane is kept for a class that is below its floor.
  void keep_floors(const Claims& claims, const ByClass<double>& floor, Time now);
  // kNever outside a slice.
  Time slice_ends() const { return slice_ends_; }
  std::optional<Class> kept_for() const { return kept_for_; }

 private:
  const Occupant* occupant_of(Class work_class) const;
  void set_speeds();

  LaneId id_;
  bool is_card_;
  std::vector<Occupant> occupants_;

  ByClass<bool> wanted_{};
  // Negative where a class has had more than its floor.
  ByClass<Duration> owed_{};
  std::optional<Class> kept_for_;
  Time slice_ends_ = kNever;
  // A higher class has started a run since the last slice.
  ByClass<bool> may_slice_{};
  Duration last_quick_run_{};
};

}  // namespace rateio::pool
