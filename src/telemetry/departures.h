// Which models and tenants left the config so long ago that their series may go.
#pragma once

#include <map>
#include <set>
#include <span>

#include "telemetry/metrics.h"

namespace rateio::telemetry {

// As long as Prometheus looks back for a sample, so any working scrape has the last values.
inline constexpr Duration kSeriesOutlastTheirName = std::chrono::minutes(5);

// What a series may be about, as its labels have it. A tenant has no version.
struct Subject {
  std::string name;
  std::string version;

  static Subject of(const Names::Model& model) {
    return {model.name, std::to_string(model.version)};
  }
  static Subject of(const Names::Tenant& tenant) { return {tenant.name, ""}; }

  auto operator<=>(const Subject&) const = default;
};

struct Departed {
  std::set<Subject> subjects;

  bool has(const auto& model_or_tenant) const {
    return subjects.contains(Subject::of(model_or_tenant));
  }
  // Whether a series with these labels is about any of them.
  bool are_in(const std::map<std::string, std::string>& labels) const;
};

class Departures {
 public:
  // A name has left once all of its ids have.
  void follow(const Names& names, Time now);
  bool is_anyone_waiting() const;
  // Gives each name once for each time that it has left. The time of those that are `busy` with
  // requests starts again.
  Departed take_due(std::span<const Subject> busy, Time now);

 private:
  // kNever once it has been given.
  std::map<Subject, Time> due_;
};

}  // namespace rateio::telemetry
