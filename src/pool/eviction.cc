#include "pool/eviction.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

namespace rateio::pool {
namespace {

constexpr double kMemorySeconds = 300;
constexpr Duration kShortestBurst = std::chrono::milliseconds(100);
// A silence in which this many requests were due says that the old rate no longer holds.
constexpr double kMissedRequests = 4;

double decayed(double count, Duration elapsed) {
  return count * std::exp(-to_seconds(elapsed) / kMemorySeconds);
}

}  // namespace

void Popularity::note_request(Time now, Duration reload_time) {
  // One load serves a whole burst.
  if (seen_++ == 0 || now - counted_at_ >= std::max(reload_time, kShortestBurst)) {
    count_ = decayed(count_, now - counted_at_) + 1;
    counted_at_ = now;
  }
  requests_ = {now, requests_[0], requests_[1]};
}

double Popularity::rate(Time now) const {
  const double usual = decayed(count_, now - counted_at_) / kMemorySeconds;
  const double silence = to_seconds(now - requests_.front());
  return usual * silence > kMissedRequests ? kMissedRequests / silence : usual;
}

bool Popularity::is_hot(Time now, Duration reload_time) const {
  return seen_ >= requests_.size() && now - requests_.front() < reload_time &&
         now - requests_.back() < 3 * reload_time;
}

std::vector<size_t> choose_victims(std::span<const Victim> candidates, Bytes needed) {
  std::vector<size_t> order(candidates.size());
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) {
    const Victim& each = candidates[index];
    return each.loss / std::max(1.0, static_cast<double>(each.bytes.count));
  });
  Bytes freed;
  size_t count = 0;
  while (count < order.size() && freed < needed) freed = freed + candidates[order[count++]].bytes;
  if (freed < needed) return {};

  // A large one at the end may have made earlier ones needless. Spare the dearest first.
  std::vector<size_t> chosen;
  for (const size_t index : order | std::views::take(count) | std::views::reverse) {
    if (freed - candidates[index].bytes >= needed) {
      freed = freed - candidates[index].bytes;
    } else {
      chosen.push_back(index);
    }
  }
  return chosen;
}

}  // namespace rateio::pool
