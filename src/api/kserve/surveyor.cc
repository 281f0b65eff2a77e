#include "api/kserve/surveyor.h"

#include <pthread.h>

#include "base/clock.h"

namespace rateio::api::kserve {

Result<> Surveyor::ask(Done done) {
  constexpr size_t kMostWaiting = 1024;
  const std::scoped_lock lock(mutex_);
  if (waiting_.size() == kMostWaiting) {
    return fail(Code::kOverloaded, "the limit of {} calls are waiting for the index", kMostWaiting);
  }
  waiting_.push_back(std::move(done));
  asked_.notify_one();
  return {};
}

void Surveyor::work(const std::stop_token& stop) {
  // Any tenant may ask, so looking takes at most a fifth of a core, unless the disk is very slow.
  constexpr int kRestForEachLook = 4;
  constexpr Duration kLongestRest = std::chrono::seconds(5);
  pthread_setname_np(pthread_self(), "index");
  std::unique_lock lock(mutex_);
  while (asked_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
    std::vector<Done> waiting = std::exchange(waiting_, {});
    lock.unlock();
    const Time began = now();
    std::shared_ptr<const config::Audiences> found;
    if (config::can_read_again(arguments_)) {
      if (const Result<config::Config> fresh = config::load(arguments_))
        found = std::make_shared<const config::Audiences>(config::audiences_of(*fresh));
    }
    for (Done& done : std::exchange(waiting, {})) done(found);
    lock.lock();
    asked_.wait_for(lock, stop, std::min((now() - began) * kRestForEachLook, kLongestRest),
                    [] { return false; });
  }
}

}  // namespace rateio::api::kserve
