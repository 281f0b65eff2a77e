#include "pool/pace.h"

#include <algorithm>

namespace rateio::pool {

double Pace::slowdown(Tokens tokens) const {
  return 1 + tokens.attended / std::max(1U, tokens.count) / capacity_.attention_tokens;
}

void Pace::observe(Tokens tokens, uint32_t lanes, Duration took) {
  by_lanes_[lanes].observe(tokens.count, 1, scaled(took, 1 / slowdown(tokens)));
  usual_lanes_ = lanes;
}

Duration Pace::predict(Tokens tokens, uint32_t lanes, bool is_promise) const {
  if (by_lanes_.empty() || tokens.count == 0) return {};
  auto nearest = by_lanes_.lower_bound(lanes);
  if (nearest == by_lanes_.end()) --nearest;
  // Fewer lanes are taken to be slower in proportion, and more to be no quicker.
  const double factor =
      slowdown(tokens) * std::max(1.0, static_cast<double>(nearest->first) / lanes);
  const Predictor& predictor = nearest->second;
  return scaled(
      is_promise ? predictor.promise(tokens.count, 1) : predictor.typical(tokens.count, 1), factor);
}

Duration Pace::alone(const Step& feed) const {
  const uint32_t chunk = std::min(feed.rows, capacity_.chunk);
  const Tokens all = Tokens{}.with(feed, feed.rows);
  const double runs = static_cast<double>(feed.rows) / chunk;
  return scaled(typical({chunk, all.attended / runs}, usual_lanes_), runs);
}

uint64_t Pace::weight_of_token(const Step& feed) const {
  return static_cast<uint64_t>(1024 * slowdown(Tokens{}.with(feed, feed.rows)));
}

}  // namespace rateio::pool
