#include "pool/patience.h"

#include <algorithm>

namespace rateio::pool {
namespace {

// Sleeping and waking costs about this much.
constexpr Duration kSmallestSaving = std::chrono::microseconds(200);
constexpr uint32_t kLongestBackOff = 127;

}  // namespace

void Patience::on_arrival(Time now) {
  if (last_arrival_) {
    const Duration gap = now - *last_arrival_;
    mean_gap_ = mean_gap_ ? *mean_gap_ + (gap - *mean_gap_) / 8 : gap;
  }
  last_arrival_ = now;
}

std::optional<Time> Patience::wait(const Batch& batch, Time now) {
  if (waiting_ && batch.steps <= waiting_->steps) {
    const Time until = std::min(waiting_->until, batch.latest_start);
    if (now < until) return until;
    // Clients that wait for their answers arrive close together, but not while we hold them.
    passes_left_ = back_off_ = std::min(2 * back_off_ + 1, kLongestBackOff);
    return std::nullopt;
  }
  if (waiting_) back_off_ /= 2;

  const bool worthwhile = batch.steps > 1 && batch.saving >= kSmallestSaving && mean_gap_ &&
                          *mean_gap_ < batch.saving && now + *mean_gap_ < batch.latest_start;
  if (!worthwhile) return std::nullopt;
  if (passes_left_ > 0) {
    --passes_left_;
    return std::nullopt;
  }
  waiting_ = {batch.steps, std::min(now + batch.saving, batch.latest_start)};
  return waiting_->until;
}

}  // namespace rateio::pool
