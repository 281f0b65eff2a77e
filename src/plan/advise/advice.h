// From measured use to a plan for sharing. It does no I/O.
#pragma once

#include "plan/advise/classify.h"
#include "plan/advise/sizing.h"

namespace rateio::plan::advise {

inline constexpr double kHoursInMonth = 730;

// For one workload.
struct Verdict {
  Measured measured;
  Classed classed;
  Sizing sizing;
  bool is_excluded = false;
};

// For one model. Each count is the most at once.
struct Need {
  uint32_t cards = 0;
  // Of those, the ones that workloads held. The rest belonged to nobody.
  uint32_t held = 0;
  // With the advice taken, and how many of those are in MIG mode.
  uint32_t after = 0;
  uint32_t mig_after = 0;
  // Of one card for a month.
  std::optional<double> price;
};

// Amounts are in thousandths of a card.
struct Quota {
  std::string tenant;
  std::vector<std::string> spaces;
  // By the name of a model. That of cards which Rateio would name otherwise is empty.
  std::map<std::string, int64_t> guarantees;
  int64_t limit = 0;
  // The most at once, now and with the advice taken.
  int64_t held = 0;
  int64_t after = 0;

  int64_t guarantee() const;
};

// In cards, of all models, at one step. All are NaN where nothing was measured.
struct Moment {
  float present = 0;
  float held = 0;
  float reserved = 0;
  float busy = 0;
};

struct Advice {
  Census census;
  // For each of the census's workloads and models.
  std::vector<Verdict> verdicts;
  std::vector<Need> needs;
  std::vector<Quota> quotas;
  std::vector<Moment> moments;
  // The time that has any reading.
  std::chrono::seconds covered{0};
  // Why the history is too little to act on, as a clause, or nothing.
  std::string doubt;
  double headroom = 0;
  std::string currency;
  // Whole sentences without the last stop, the history's among them. Any doubt is the first.
  std::vector<std::string> warnings;
};

Advice make_advice(const History& history, const Settings& settings);

}  // namespace rateio::plan::advise
