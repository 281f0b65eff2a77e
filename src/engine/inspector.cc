#include "engine/inspector.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "device/cpu/priority.h"

namespace rateio::engine {
namespace {

// Long enough for a download to notice, and remove its partial file.
constexpr Duration kPatienceAtExit = std::chrono::seconds(3);

Result<Inspection> attempt(Inspector::Work& work, const std::stop_token& stop) try {
  return work(stop);
} catch (const std::bad_alloc&) {
  return fail(Code::kInternal, "the server ran out of memory");
}

}  // namespace

void Inspector::start(ModelId model, Work work) {
  auto body = [state = state_, model, work = std::move(work)]() mutable {
    pthread_setname_np(pthread_self(), "inspector");
    device::lower_priority(static_cast<pid_t>(syscall(SYS_gettid)), 1);
    state->tasks.send([done = &state->done, model,
                       result = attempt(work, state->stopping.get_token())]() mutable {
      (*done)(model, std::move(result));
    });
    --state->running;
  };
  state_->tasks.send([state = state_.get(), model, body = std::move(body)]() mutable {
    ++state->running;
    try {
      std::thread(std::move(body)).detach();
    } catch (const std::system_error& error) {
      --state->running;
      state->done(model, fail(Code::kUnavailable, "cannot start a thread: {}", error.what()));
    }
  });
}

void Inspector::stop() {
  state_->tasks.close();
  if (!state_->stopping.request_stop()) return;
  for (const Time end = now() + kPatienceAtExit; state_->running > 0 && now() < end;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace rateio::engine
