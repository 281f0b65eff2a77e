#include "telemetry/departures.h"

#include <algorithm>

namespace rateio::telemetry {

bool Departed::are_in(const std::map<std::string, std::string>& labels) const {
  const auto value = [&](const char* name) {
    const auto found = labels.find(name);
    return found == labels.end() ? std::string() : found->second;
  };
  return subjects.contains({value("model"), value("version")}) ||
         subjects.contains({value("tenant"), ""}) || subjects.contains({value("holder"), ""});
}

void Departures::follow(const Names& names, Time now) {
  const auto follow_all = [&](const auto& list) {
    for (const auto& each : list) {
      if (each.has_left) due_.try_emplace(Subject::of(each), now + kSeriesOutlastTheirName);
    }
    for (const auto& each : list) {
      if (!each.has_left) due_.erase(Subject::of(each));
    }
  };
  follow_all(names.models);
  follow_all(names.tenants);
}

bool Departures::is_anyone_waiting() const {
  return std::ranges::any_of(due_, [](const auto& each) { return each.second != kNever; });
}

Departed Departures::take_due(std::span<const Subject> busy, Time now) {
  for (const Subject& subject : busy) {
    const auto found = due_.find(subject);
    if (found != due_.end()) found->second = now + kSeriesOutlastTheirName;
  }
  Departed gone;
  for (auto& [subject, due] : due_) {
    if (due > now) continue;
    gone.subjects.insert(subject);
    due = kNever;
  }
  return gone;
}

}  // namespace rateio::telemetry
