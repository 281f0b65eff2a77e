#pragma once

#include <optional>

#include "base/units.h"

namespace rateio::pool::gateway {

// Learns how many requests one server takes before more only wait in it.
//
// A rule on latency alone will not do, since a batcher's rises from the second request on while
// its throughput still grows. So this experiments. Time is cut into *rounds*, and a *trial*
// alternates rounds at the limit with rounds at another, which cancels drift, until the evidence
// outweighs the noise. Streams say more: one that has begun is certainly being served.
class Limit {
 public:
  // A request that was answered in the ordinary way.
  struct Sample {
    // From note_sent().
    uint64_t ticket = 0;
    Duration latency{};
    // Its part of the server's time.
    Duration share{};
    // How much it asked for, where its model's usual request is 1.
    double work = 1;
  };

  // A fixed limit is always `most`.
  void configure(uint32_t most, bool is_fixed);

  uint32_t value() const { return is_fixed_ ? most_ : std::min(level_, most_); }
  uint32_t most() const { return most_; }
  uint32_t in_flight() const { return in_flight_; }

  // `is_shared` where the server has another tenant's request too.
  uint64_t note_sent(Time now, bool is_shared);
  // A stream's first event has come.
  void note_begun(Time now);
  void note_ended(bool had_begun, const std::optional<Sample>& sample, Time now);
  // The request that has just ended was turned away. Returns whether the limit now leaves no room,
  // so that sending it again would wait for another to end.
  bool note_refused(Time now);

 private:
  static constexpr uint32_t kFirst = 4;

  struct Round {
    Time start;
    // Earlier requests met the queue of another level.
    uint64_t first_ticket = 0;
    uint32_t sent = 0;
    uint32_t sent_to_the_limit = 0;
    uint32_t peak = 0;
    uint32_t samples = 0;
    uint32_t streams = 0;
    bool is_shared = false;
    double work = 0;
    // Seconds: of the samples, and then of the whole round, by what was in flight.
    double latency = 0;
    double share = 0;
    double busy = 0;
    double in_flight = 0;
    double begun = 0;

    bool is_of_streams() const { return 4 * streams >= 3 * samples && begun > 0; }
    // Both are logarithms, to be compared between rounds of one kind.
    double throughput() const;
    double delay() const;
  };

  struct Trial {
    uint32_t from = 0;
    uint32_t to = 0;
    Time start;
    uint32_t pairs = 0;
    // Sums over the pairs.
    double gain = 0;
    double rise = 0;
  };

  void pass_time(Time now);
  void start_round(uint32_t level);
  void end_round();
  void start_trial();
  void judge(Trial trial);
  void settle(uint32_t limit, bool goes_on);

  uint32_t most_ = 1;
  bool is_fixed_ = false;
  uint32_t limit_ = kFirst;
  // That of this round: the limit, or the trial's.
  uint32_t level_ = kFirst;

  Time now_;
  uint32_t in_flight_ = 0;
  uint32_t begun_ = 0;
  uint64_t next_ticket_ = 0;

  Round round_;
  // The last one at the limit.
  std::optional<Round> baseline_;
  // How much the throughput of two such rounds differs by chance.
  double noise_ = 0.04;
  // A limit that has cost throughput.
  double too_low_ = kFirst;
  std::optional<Trial> trial_;
  bool tries_more_ = true;
  // Rounds between trials, which grow while trials change nothing.
  uint32_t rest_ = 0;
  uint32_t rested_ = 0;
  Time rests_since_;
  // A limit whose doubling gained little. For a while it is enough for a server that tenants share.
  uint32_t enough_ = 0;
  Time enough_until_;
};

}  // namespace rateio::pool::gateway
