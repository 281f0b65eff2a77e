#include "engine/seat.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "base/log.h"
#include "device/cpu/cores.h"
#include "device/cpu/priority.h"

namespace rateio::engine {

Seat::Seat(Options options, Done done) : options_(options), done_(std::move(done)) {
  sem_init(&work_arrived_, 0, 0);
  thread_ = std::thread([this] { serve(); });
}

Seat::~Seat() {
  close();
  sem_destroy(&work_arrived_);
}

void Seat::prepare(Work work) {
  work_ = std::move(work);
  state_ = State::kWorking;
}

void Seat::yield_to(uint32_t overtakers) {
  State state = State::kWorking;
  if (!state_.compare_exchange_strong(state, State::kYielded) && state != State::kYielded) return;
  // A thread that has not yet given its id will see this when it has.
  overtakers_ = overtakers;
  if (const pid_t id = thread_id_; id != 0) device::lower_priority(id, overtakers);
}

void Seat::renew() {
  if (state_ != State::kEnded) return;
  if (ending_.joinable()) ending_.join();
  ending_ = std::move(thread_);
  overtakers_ = 0;
  thread_id_ = 0;
  state_ = State::kFree;
  while (!thread_.joinable() && !closed_) {
    try {
      thread_ = std::thread([this] { serve(); });
    } catch (const std::system_error& error) {
      log::error("cannot start a lane's thread, and will try again: {}", error.what());
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
  }
}

void Seat::close() {
  closed_ = true;
  sem_post(&work_arrived_);
  for (std::thread* thread : {&thread_, &ending_}) {
    if (thread->joinable()) thread->join();
  }
}

void Seat::serve() {
  pthread_setname_np(pthread_self(), options_.idle ? "idle lane" : "lane");
  if (options_.core) device::pin_this_thread(*options_.core);
  if (options_.idle) device::make_this_thread_idle();
  const auto id = static_cast<pid_t>(syscall(SYS_gettid));
  thread_id_ = id;
  if (const uint32_t overtakers = overtakers_) device::lower_priority(id, overtakers);

  for (bool yielded = false; !yielded;) {
    while (sem_wait(&work_arrived_) != 0) {
    }
    if (closed_) return;
    RunReport report = std::exchange(work_, nullptr)();
    State state = State::kWorking;
    yielded = !state_.compare_exchange_strong(state, State::kFree);
    if (yielded) state_ = State::kEnded;
    done_(std::move(report), yielded || options_.idle);
  }
}

}  // namespace rateio::engine
