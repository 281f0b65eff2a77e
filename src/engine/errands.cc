#include "engine/errands.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <mutex>
#include <utility>

#include "base/clock.h"
#include "device/cpu/priority.h"

namespace rateio::engine {
namespace {

constexpr Duration kSecond = std::chrono::seconds(1);
constexpr Duration kPace = std::chrono::milliseconds(1);

// With idle priority a load would never end on busy cores, so it gets about a tenth of one. Where
// the kernel allows, it takes that in short turns, and never by interrupting a run when it wakes.
void make_way() {
  pthread_setname_np(pthread_self(), "loader");
  device::lower_priority(static_cast<pid_t>(syscall(SYS_gettid)), 1);
  // The C library has no sched_setattr.
  const struct {
    uint32_t size = 48;
    uint32_t policy = SCHED_BATCH;
    uint64_t flags = 0;
    int32_t niceness = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    uint64_t turn_in_nanoseconds = 100'000;
    uint64_t deadline = 0;
    uint64_t period = 0;
  } attributes;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
  sched_yield();
}

// The kernel notices that a turn is over only at its tick, up to 10 ms later, or when it is asked
// for the thread's CPU time.
void end_turn_if_over(std::thread& thread) {
  clockid_t clock{};
  timespec ignored{};
  if (thread.joinable() && pthread_getcpuclockid(thread.native_handle(), &clock) == 0) {
    clock_gettime(clock, &ignored);
  }
}

// The libraries' destructors must not run beneath a thread that is still inside them.
void skip_destructors_at_exit() {
  on_exit(
      [](int status, void*) {
        std::fflush(nullptr);
        _exit(status);
      },
      nullptr);
}

}  // namespace

struct Errands::Errand {
  enum class State { kNew, kUnderWay, kDone };

  Work work;
  Ending ending;
  State state = State::kNew;
  std::thread thread;
};

// An abandoned errand's thread keeps it alive.
struct Errands::Desk {
  std::mutex mutex;
  std::condition_variable changed;
  std::list<Errand> errands;
  bool closed = false;
};

Errands::Errands(std::function<void()> each_second, std::function<void(bool)> on_busy)
    : each_second_(std::move(each_second)),
      on_busy_(std::move(on_busy)),
      desk_(std::make_shared<Desk>()),
      keeper_([this] { keep(); }) {}

void Errands::start(Work work) {
  {
    const std::scoped_lock lock(desk_->mutex);
    if (desk_->closed) return;
    desk_->errands.push_back({std::move(work)});
  }
  desk_->changed.notify_all();
}

void Errands::keep() {
  pthread_setname_np(pthread_self(), "keeper");
  std::list<Errand>& errands = desk_->errands;
  std::unique_lock lock(desk_->mutex);
  size_t launched = 0;
  for (Time due = now() + kSecond; !desk_->closed;) {
    const auto next = std::ranges::find_if(
        errands, [](const Errand& errand) { return errand.state != Errand::State::kUnderWay; });
    if (now() >= due) {
      lock.unlock();
      each_second_();
      due = now() + kSecond;
      lock.lock();
    } else if (next == errands.end()) {
      for (Errand& errand : errands) end_turn_if_over(errand.thread);
      desk_->changed.wait_until(lock, errands.empty() ? due : now() + kPace);
    } else if (next->state == Errand::State::kNew) {
      next->state = Errand::State::kUnderWay;
      lock.unlock();
      if (++launched == 1) on_busy_(true);
      launch(*next);
      lock.lock();
    } else {
      Errand done = std::move(*next);
      errands.erase(next);
      lock.unlock();
      std::exchange(done.ending, nullptr)();
      if (done.thread.joinable()) done.thread.join();
      if (--launched == 0) on_busy_(false);
      lock.lock();
    }
  }
}

void Errands::launch(Errand& errand) {
  const auto perform = [desk = desk_, &errand] {
    Ending ending = std::exchange(errand.work, nullptr)();
    {
      const std::scoped_lock lock(desk->mutex);
      errand.ending = std::move(ending);
      errand.state = Errand::State::kDone;
    }
    desk->changed.notify_all();
  };
  try {
    errand.thread = std::thread([perform] {
      make_way();
      perform();
    });
  } catch (const std::system_error&) {
    // With no thread to be had, late is better than never.
    perform();
  }
}

void Errands::close() {
  if (!keeper_.joinable()) return;
  std::unique_lock lock(desk_->mutex);
  desk_->closed = true;
  lock.unlock();
  desk_->changed.notify_all();
  keeper_.join();

  lock.lock();
  const auto under_way = [](const Errand& errand) {
    return errand.state == Errand::State::kUnderWay;
  };
  if (!desk_->changed.wait_for(lock, kSecond,
                               [&] { return std::ranges::none_of(desk_->errands, under_way); })) {
    skip_destructors_at_exit();
  }
  for (Errand& errand : desk_->errands) {
    if (errand.thread.joinable()) under_way(errand) ? errand.thread.detach() : errand.thread.join();
  }
}

}  // namespace rateio::engine
