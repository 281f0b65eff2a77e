#include "plan/serving/profile.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace rateio::plan::serving {

std::vector<uint32_t> Profile::sizes() const {
  std::vector<uint32_t> sizes;
  for (const Measurement& row : rows) {
    if (sizes.empty() || sizes.back() != row.slices) sizes.push_back(row.slices);
  }
  return sizes;
}

std::optional<Timing> Profile::timing(uint32_t slices, uint32_t processes) const {
  std::map<uint32_t, Duration> times;
  // Large batches have few runs each, so one spread for all is known better than each one's own.
  double variance = 0;
  for (const Measurement& row : rows) {
    if (row.slices != slices || row.processes != processes) continue;
    times.emplace(row.batch, row.run_time());
    variance += row.spread * row.spread;
  }
  if (times.empty()) return std::nullopt;
  return Timing{Curve(times), std::sqrt(variance / static_cast<double>(times.size())), overhead};
}

uint32_t Profile::largest_size() const {
  return rows.front().slices == kWholeDevice ? kWholeDevice : rows.back().slices;
}

const Profile* Profiles::find(std::string_view model) const {
  auto found = std::ranges::find(models, model, &Profile::model);
  if (found == models.end()) {
    found = std::ranges::find_if(
        models, [&](const Profile& profile) { return equal_ignoring_case(profile.model, model); });
  }
  return found == models.end() ? nullptr : &*found;
}

}  // namespace rateio::plan::serving
