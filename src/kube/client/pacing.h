// When a client may send, try again and log. None of this reads a clock.
#pragma once

#include <map>
#include <optional>
#include <random>
#include <string>

#include "base/units.h"
#include "kube/client/client.h"

namespace rateio::kube {

class TokenBucket {
 public:
  // Both are positive. It starts full.
  TokenBucket(double per_second, uint32_t burst);

  // When there is next a token, which may be in the past.
  Time ready_at() const { return empty_at_ + interval_; }
  // Takes one even if that is a debt. Returns when it may be used.
  Time take(Time time);

 private:
  Duration interval_;
  Duration filling_;
  // The bucket holds what has dripped in since then, up to its size.
  Time empty_at_ = Time::min();
};

// Doubles from 100 ms to 5 s. Each wait is cut by up to half, so that clients fall out of step.
class Backoff {
 public:
  explicit Backoff(uint32_t seed) : random_(seed) {}

  Duration next();
  void reset() { steps_ = 0; }

 private:
  std::minstd_rand random_;
  int steps_ = 0;
};

// What came of one try at a call.
struct TryOutcome {
  enum class Fault : uint8_t {
    kNone,
    kUnsent,
    // The server may have had all of the request.
    kCut,
    kTimeout,
    kTooLarge,
    // Such as a certificate that is not trusted.
    kLasting
  };

  Reply reply;
  Fault fault = Fault::kNone;
  std::optional<Duration> retry_after;
  // With a 401: whether there is another credential to try.
  bool has_new_credential = false;

  // A 429 from a server that is busy, as opposed to a disruption budget.
  bool is_overload() const;
};

// Decides whether one call is sent again.
class Retries {
 public:
  Retries(Verb verb, Time first_try, uint32_t seed);

  // With none, that outcome is the call's.
  std::optional<Time> after(const TryOutcome& outcome, Time time);

 private:
  bool is_worth_it(const TryOutcome& outcome);

  bool only_reads_;
  Time deadline_;
  Backoff backoff_;
  int failures_ = 0;
  bool has_changed_credential_ = false;
};

// Lets each text through once in ten minutes, and 20 texts in all in that time.
class Hush {
 public:
  bool allows(const std::string& text, Time time);

 private:
  std::map<std::string, Time> until_;
};

}  // namespace rateio::kube
