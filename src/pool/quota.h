#pragma once

#include <deque>

#include "pool/actions.h"

namespace rateio::pool {

struct Refusal {
  Outcome outcome = Outcome::kShed;
  Duration retry_after{};
  // As in Answer.
  Shortage shortage;
  std::optional<ModelId> about;
};

// What one tenant may have even of an idle device: rates of requests and of tokens, and device
// time.
class Quota {
 public:
  // `lanes` are those that the tenant may use.
  void configure(const QuotaSettings& settings, uint32_t lanes, Time now);
  // Each upstream server that it may use counts as a lane. With no local model, only they do.
  void set_upstreams(uint32_t servers, bool has_local_model, Time now);

  // For a new request, when the tenant's waiting steps will take `waiting_work`.
  std::optional<Refusal> refusal(Duration waiting_work, Time now);
  void count_request(Time now);

  // Negative where an estimate proved too high.
  void charge(Duration device_time, Time now);
  // Until then its device time is spent, and none of its steps may start.
  Time spent_until() const { return spent_until_; }

  // For a prompt of so many tokens.
  std::optional<Refusal> token_refusal(uint64_t tokens, Time now) const;
  void count_tokens(uint64_t tokens, Time now);
  void return_tokens(uint64_t tokens);
  // A sequence may run a minute's tokens into debt. Until then, its tenant's get no more.
  Time throttled_until() const;

 private:
  struct Use {
    Time at;
    Duration time{};
  };

  void set_budget(Time now);
  Duration time_to_earn(uint64_t tokens) const;
  void forget_old_uses(Time now);
  void record(Duration device_time, Time at);
  // Until `more` would leave some of the budget.
  Duration time_until_room(Duration more, Time now) const;

  // Between requests at the steady rate; zero for no limit.
  Duration interval_{};
  // How far ahead of that rate a burst may get.
  Duration burst_{};
  Time next_request_;

  std::optional<uint64_t> tokens_per_minute_;
  // When the tokens used so far will have been earned.
  Time earned_at_;

  std::optional<double> part_;
  uint32_t lanes_ = 0;
  uint32_t servers_ = 0;
  bool has_local_model_ = true;
  std::optional<Duration> budget_;
  // Those within the window, which add up to `used_` and never to more than the budget. What a long
  // run took beyond it is `debt_`, which enters the window as room comes free.
  std::deque<Use> uses_;
  Duration used_{};
  Duration debt_{};
  Time spent_until_;
};

}  // namespace rateio::pool
