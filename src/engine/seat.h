#pragma once

#include <semaphore.h>

#include <atomic>
#include <functional>
#include <stop_token>
#include <thread>

#include "engine/messages.h"

namespace rateio::engine {

// The thread behind one seat of a lane. It takes no lock, since the kernel may pause it anywhere,
// for as long as higher work lasts, and whoever wanted that lock would be paused with it.
class Seat {
 public:
  struct Options {
    std::optional<int> core;
    // It runs only when its core has nothing else to do.
    bool idle = false;
  };
  using Work = std::move_only_function<RunReport()>;
  // Called on the seat's thread. With `lowly`, the kernel may pause that thread at any time, so it
  // must hand the report on without taking a lock, and someone else must then call renew().
  using Done = std::function<void(RunReport report, bool lowly)>;

  // Threads inherit their priority, so this and renew() need a thread of normal priority.
  Seat(Options options, Done done);
  Seat(Seat&&) = delete;
  ~Seat();

  // Requires that the last work has been reported. Call start() next, with no lock held: it may
  // hand the caller's core to the seat.
  void prepare(Work work);
  void start() { sem_post(&work_arrived_); }

  // Lowers the priority of the work in hand, if there is any: the more, the more runs overtake it.
  void yield_to(uint32_t overtakers);

  // Without privileges a thread cannot get its priority back, so one that yielded is replaced.
  void renew();

  // Returns once the thread has ended. Work that has not begun is dropped.
  void close();

 private:
  enum class State { kFree, kWorking, kYielded, kEnded };

  void serve();

  const Options options_;
  const Done done_;
  sem_t work_arrived_{};
  Work work_;
  std::atomic<State> state_ = State::kFree;
  std::atomic<uint32_t> overtakers_ = 0;
  std::atomic<pid_t> thread_id_ = 0;
  std::atomic<bool> closed_ = false;
  std::thread thread_;
  // It may need a long time to get the core for its last steps.
  std::thread ending_;
};

}  // namespace rateio::engine
