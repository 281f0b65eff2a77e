// Times a loaded model at one batch size after another.
#pragma once

#include "compare/subject.h"
#include "load/histogram.h"

namespace rateio::profile {

struct LadderOptions {
  // In order.
  std::vector<uint32_t> batches;
  // Timed runs of each size, unless the time is up first.
  uint32_t runs = 0;
  Duration time_limit{};
};

struct Rung {
  uint32_t batch = 1;
  load::Histogram times;
  // The standard deviation of the times, over their mean.
  double spread = 0;
  // The most that one run held beside the weights.
  Bytes working;
};

struct Ladder {
  // At least one.
  std::vector<Rung> rungs;
  // Why the larger sizes were left out. Empty if none was.
  std::string stopped_because;
};

using Request = std::shared_ptr<const compare::Tensors>;

// Every lane of the site runs at once, as on a busy server. The requests are arranged, and may
// share a run.
Result<Ladder> climb(const engine::LoadedModel& model, const compare::Site& site,
                     std::span<const Request> requests, const LadderOptions& options);

}  // namespace rateio::profile
