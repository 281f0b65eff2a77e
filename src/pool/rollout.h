// Decides how much traffic a canary gets, and whether it is promoted or rolled back.
#pragma once

#include "pool/rollout_evidence.h"

namespace rateio::pool {

// All that outlives a process. The evidence of its step does not.
struct RolloutProgress {
  // kWaiting has passed every step, and stays in the last until an operator decides.
  enum class Phase { kTrying, kWaiting, kPromoted, kRolledBack };

  Phase phase = Phase::kTrying;
  // From 0.
  uint32_t step = 0;
  // Why it has ended.
  std::string reason;

  bool has_ended() const { return phase == Phase::kPromoted || phase == Phase::kRolledBack; }
  bool operator==(const RolloutProgress&) const = default;
};

class Rollout {
 public:
  // `progress` may have been made under other terms.
  Rollout(RolloutTerms terms, RolloutProgress progress, uint64_t seed);

  // Until it is known to load and to take the stable version's requests, it gets only copies.
  void set_fit(bool is_fit) { is_fit_ = is_fit; }

  // Call advance() after either.
  void note(const RolloutSample& sample);
  // A request to another model on its devices has met or missed its SLO.
  void note_neighbour(uint32_t neighbour, bool has_missed, Time now);
  // Returns whether progress() has changed. Call it now and then even with no traffic.
  bool advance(Time now);

  // Each holds in every phase.
  void promote(std::string reason);
  void roll_back(std::string reason);
  void restart();

  const RolloutTerms& terms() const { return terms_; }
  const RolloutProgress& progress() const { return progress_; }
  // What the canary gets while it has not ended, unless it is paused for its neighbours' sake.
  RolloutStep step() const;
  bool is_paused() const { return neighbours_.is_paused(); }
  const VersionTest& evidence() const { return versions_; }
  // For a person: what it waits for, or why it ended.
  std::string reason(Time now) const;

 private:
  void begin(uint32_t step);
  bool has_passed(Time now) const;

  RolloutTerms terms_;
  RolloutProgress progress_;
  std::mt19937_64 random_;
  bool is_fit_ = false;

  // Of the present step, which starts with the canary's first answer.
  VersionTest versions_;
  NeighbourTest neighbours_;
  std::optional<Time> started_;
  Duration canary_takes_{};
};

}  // namespace rateio::pool
