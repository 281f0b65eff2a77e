// The server's own record of one worker process: what it was asked, what it holds, and whether it
// is still sound. It reads no clock and does no I/O.
#pragma once

#include <map>

#include "engine/messages.h"
#include "engine/sandbox/meter.h"
#include "engine/sandbox/sequences.h"
#include "engine/sandbox/terms.h"

namespace rateio::engine::sandbox {

// What the kernel says of the process.
struct Vitals {
  Duration cpu{};
  Bytes memory;
  uint32_t threads = 0;
  bool stopped = false;
  // No thread is running, or waiting for a core or a disk.
  bool asleep = false;
};

struct Patience {
  Duration hang_limit;
  Duration run_limit;
  Duration load_limit;
};

class Account {
 public:
  // For vetting a run's report, which takes too long to do under a lock.
  struct Expected {
    std::shared_ptr<const std::vector<TensorSpec>> outputs;
    size_t members = 0;
    // For a language model, in place of those.
    std::shared_ptr<const Due> language;
  };

  // `cpu` is what the process took to start.
  Account(Terms terms, Patience patience, Time now, Duration cpu);

  // The order's model is loaded on its lane's device.
  bool can_run(const RunOrder& order) const;
  bool holds(WeightsId weights, DeviceId device) const;
  bool is_busy() const { return !runs_.empty() || !chores_.empty(); }
  bool is_empty() const { return !is_busy() && held_.empty(); }
  // A run has been open for long enough to wonder whether the process is asleep.
  bool has_long_run() const;
  bool has_run_on(size_t seat) const;

  // Before it is sent. A run requires can_run().
  void open(const Order& order, Time now);
  // For a run that may not fit its seat's region. With an error, it is not opened or sent. A script
  // instead loses its feeds, since its housekeeping must arrive, and its report gets the error.
  std::optional<Error> open_run(RunOrder& order, Time now);
  // `files` is the size of what it is given to read.
  void open_load(const LoadOrder& order, Bytes files, Time now);
  // True if the worker should be sent a Ping now.
  bool wants_ping();

  // Each fails, with what the worker sent, unless that was due. Times are set to what can be true.
  Result<Expected> expect(RunId run) const;
  // Requires expect().
  void close(RunReport& report, Time now, Duration cpu);
  // Returns the weights.
  Result<WeightsId> close(LoadReport& report, Time now, Duration cpu);
  Result<> close(const UnloadReport& report, Time now, Duration cpu);
  Result<> close_ping();

  // Why the worker must be killed, if it must: "was stopped by a signal". Call it often.
  std::optional<std::string> examine(const Vitals& vitals, Time now);

  // The reports that the worker will now never send.
  std::vector<Report> abandon(const Error& error, Time now, Duration cpu);

 private:
  // Time is counted at each examination, so that none passes while the server itself is frozen.
  struct Age {
    Duration open{};
    std::optional<Duration> cancelled;
  };

  struct Run {
    RunId id{};
    size_t seat = 0;
    Time sent;
    Expected expected;
    size_t bytes = 0;
    bool on_card = false;
    // How many it may keep busy.
    uint32_t threads = 1;
    std::pair<ModelId, DeviceId> copy;
    std::optional<Error> refusal;
    // Counts only the time in which it was not paused, as far as that is known.
    Age age;
    // When it was found cancelled, and what was unexplained then.
    std::optional<std::pair<Time, Duration>> cancellation;
  };

  // A load, or else an unload.
  struct Chore {
    WeightsId weights{};
    DeviceId device{};
    Time sent;
    std::optional<LoadOrder> load;
    bool park = false;
    Bytes files;
    uint32_t threads = 1;
    Age age;
  };

  struct Loaded {
    WeightsId weights{};
    std::shared_ptr<const std::vector<TensorSpec>> outputs;
    std::optional<Sequences> sequences;
  };

  // Either order may come before its run's.
  struct Marks {
    std::optional<RunId> yielded;
    std::optional<RunId> cancelled;
  };

  void note(const RunOrder& order, Time now);
  void note(const LoadOrder& order, Time now);
  void note(const UnloadOrder& order, Time now);
  void note(const CancelLoadOrder& order, Time now);
  void note(const YieldOrder& order, Time now);
  void note(const CancelOrder& order, Time now);
  void finish(std::vector<Chore>::iterator chore, Time now, Duration cpu);
  Bytes memory_limit() const;
  // The kernel pauses it for other work, so its age says nothing against it.
  bool is_lowly(const Run& run) const;
  // The most CPU time that open work can have used since `from`, but for the runs `left_out`.
  template <typename LeftOut>
  Duration room(Time from, Time now, LeftOut left_out) const;
  std::optional<std::string> examine_ages(Duration passed, bool asleep, Time now);
  std::optional<std::string> examine_cpu_time(Time now) const;

  const Terms terms_;
  const Patience patience_;
  std::vector<DeviceId> lanes_;
  std::vector<Marks> marks_;  // By seat.
  std::vector<Run> runs_;
  std::vector<Chore> chores_;
  std::map<std::pair<ModelId, DeviceId>, Loaded> loaded_;
  // Resident or parked, with the memory that each allows beyond the terms.
  std::map<std::pair<WeightsId, DeviceId>, Bytes> held_;
  Meter meter_;
  Time examined_;
  bool was_stopped_ = false;
  bool pinged_ = false;
  // Since the last Ping was sent.
  Duration silence_{};
};

// Counting through all lanes.
constexpr size_t seat_of(const auto& order) {
  return index_of(order.lane) * pool::kSeats + order.seat;
}

}  // namespace rateio::engine::sandbox
