#include "kube/client/call_queue.h"

#include <fmt/format.h>

#include "base/clock.h"

namespace rateio::kube {
namespace {

// After a 429, the other calls hold back too, but no longer than this.
constexpr Duration kLongestPause = std::chrono::seconds(1);

}  // namespace

CallQueue::CallQueue(Endpoint& endpoint)
    : endpoint_(endpoint), thread_([this](const std::stop_token& stop) { run(stop); }) {}

void CallQueue::add(Call call, std::move_only_function<void(Reply)> done, std::stop_token stop) {
  // The server then gives up when we do, which bounds how late a write can take effect.
  call.path += fmt::format("{}timeout={}ms", call.path.contains('?') ? '&' : '?',
                           std::chrono::ceil<std::chrono::milliseconds>(call.timeout).count());
  ApiRequest request{call.verb, std::move(call.path),
                     call.body.is_null() ? "" : wire::to_string(call.body), call.timeout};
  auto pending =
      std::make_unique<Pending>(std::move(request), call.retries, std::move(done), std::move(stop));
  {
    const std::scoped_lock lock(mutex_);
    const bool has_room = count_ < kMostQueuedCalls;
    count_ += has_room ? 1 : 0;
    (has_room ? arrived_ : refused_).push_back(std::move(pending));
    if (arrived_.size() + refused_.size() > 1) return;
  }
  connections_.wake();
}

void CallQueue::run(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { connections_.wake(); });
  while (!stop.stop_requested()) {
    take_arrivals(stop);
    const Time next = send_what_is_due(stop);
    const std::vector<void*> ended = connections_.advance();
    for (void* tag : ended) {
      Owned pending = std::move(in_flight_.extract(tag).mapped());
      TryOutcome outcome = std::exchange(pending->transfer, nullptr)->finish(stop);
      conclude(std::move(pending), std::move(outcome), stop);
    }
    // libcurl may have used up a wake-up while it worked.
    std::unique_lock lock(mutex_);
    const bool is_idle = ended.empty() && arrived_.empty() && refused_.empty();
    lock.unlock();
    if (is_idle && !stop.stop_requested()) connections_.wait(next);
  }
}

void CallQueue::take_arrivals(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  std::ranges::move(std::exchange(arrived_, {}), std::back_inserter(waiting_));
  const std::vector<Owned> refused = std::exchange(refused_, {});
  lock.unlock();
  for (const Owned& pending : refused) {
    if (stop.stop_requested()) return;
    pending->done(
        {.message = fmt::format("{} calls to the API server are waiting, which is the limit",
                                kMostQueuedCalls)});
  }
}

Time CallQueue::send_what_is_due(const std::stop_token& stop) {
  while (in_flight_.size() < kMostCallsInFlight && !stop.stop_requested()) {
    const Time time = now();
    const Time rested = resting_.empty() ? kNever : resting_.begin()->first;
    const bool is_retry = rested <= time;
    if (!is_retry && waiting_.empty()) return rested;
    Owned& first = is_retry ? resting_.begin()->second : waiting_.front();
    const bool is_cancelled = first->stop.stop_requested();
    if (!is_cancelled) {
      if (time < paused_until_) return paused_until_;
      if (const std::optional<Time> later = endpoint_.try_turn(time)) return *later;
    }
    Owned pending = std::move(first);
    is_retry ? void(resting_.erase(resting_.begin())) : waiting_.pop_front();
    if (is_cancelled) {
      conclude(std::move(pending), unsent({.message = "the call was cancelled"}), stop);
    } else {
      start(std::move(pending), stop);
    }
  }
  return kNever;
}

void CallQueue::start(Owned pending, const std::stop_token& stop) {
  Result<Credentials::Shared> credential = endpoint_.credentials().get(now(), stop);
  if (!credential) {
    conclude(std::move(pending), unsent(credential.error()), stop);
    return;
  }
  if (pending->may_retry && !pending->retries) {
    pending->retries.emplace(pending->request.verb, now(), endpoint_.draw_seed());
  }
  void* tag = pending.get();
  pending->transfer = std::make_unique<ApiTransfer>(endpoint_, connections_, pending->request,
                                                    std::move(*credential), tag);
  in_flight_.emplace(tag, std::move(pending));
}

void CallQueue::conclude(Owned pending, TryOutcome outcome, const std::stop_token& stop) {
  const Time time = now();
  const std::optional<Time> again =
      pending->retries ? pending->retries->after(outcome, time) : std::nullopt;
  if (outcome.is_overload()) {
    paused_until_ = std::max(paused_until_, std::min(again.value_or(time), time + kLongestPause));
  }
  if (again) {
    resting_.emplace(*again, std::move(pending));
    return;
  }
  {
    const std::scoped_lock lock(mutex_);
    --count_;
  }
  if (!stop.stop_requested()) pending->done(std::move(outcome.reply));
}

}  // namespace rateio::kube
