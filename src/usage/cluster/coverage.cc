#include "usage/cluster/coverage.h"

#include <fmt/format.h>

#include <algorithm>

namespace rateio::usage {

void Coverage::note(Moment quarter, double leaders) {
  leaders_[quarter] = std::max(leaders_[quarter], leaders);
}

std::vector<std::string> Coverage::warnings(Period period, const Calendar& calendar) const {
  if (leaders_.empty()) {
    return {
        "Prometheus has nothing from a leading scheduler in this period, so no card time is "
        "billed; check that it scrapes the scheduler, and how long it keeps samples"};
  }
  std::vector<std::string> all;
  Moment due = leaders_.begin()->first;
  if (due > period.from) {
    all.push_back(fmt::format(
        "Prometheus has nothing from the scheduler between the period's start and {}; if cards "
        "were held then, the bill is short. Its retention may be shorter than the period",
        calendar.time_name(due)));
  }
  std::vector<Period> gaps;
  std::optional<Moment> doubled;
  bool were_two = false;
  for (const auto& [quarter, leaders] : leaders_) {
    if (quarter > due) gaps.push_back({due, quarter});
    due = quarter + Quarters(1);
    // One that has just died may still seem to lead at the end of one quarter.
    if (std::exchange(were_two, leaders > 1) && leaders > 1 && !doubled) doubled = quarter;
  }
  if (due < period.to) gaps.push_back({due, period.to});
  if (!gaps.empty()) {
    const Period longest = std::ranges::max(gaps, {}, [](Period gap) { return gap.to - gap.from; });
    all.push_back(fmt::format(
        "Prometheus has {} in the scheduler's series, {}from {} until {}; what was held in a gap "
        "is billed at its end, or not at all if the leader changed meanwhile",
        gaps.size() == 1 ? "a gap" : fmt::format("{} gaps", gaps.size()),
        gaps.size() == 1 ? "" : "the longest ", calendar.time_name(longest.from),
        calendar.time_name(longest.to)));
  }
  if (doubled) {
    all.push_back(fmt::format(
        "several schedulers lead at {}, and all are billed; if that is one, scraped under two "
        "names, choose one with --match",
        calendar.time_name(*doubled)));
  }
  return all;
}

}  // namespace rateio::usage
