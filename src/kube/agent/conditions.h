// Says once that something is so, however often it is seen.
#pragma once

#include <map>
#include <string>

#include "base/units.h"

namespace rateio::kube::agent {

class Conditions {
 public:
  // The API keeps an event for an hour.
  static constexpr Duration kRepeat = std::chrono::minutes(30);

  // Notes that it holds, and returns whether to say so: once it has lasted `patience`.
  bool is_news(const std::string& key, Time now, Duration patience = {}) {
    Seen& seen = seen_.try_emplace(key, Seen{now + patience}).first->second;
    seen.holds = true;
    if (now < seen.due) return false;
    seen.due = now + kRepeat;
    return true;
  }

  // Forgets those that have not been noted since the last call.
  void sweep() {
    std::erase_if(seen_, [](const auto& entry) { return !entry.second.holds; });
    for (auto& entry : seen_) entry.second.holds = false;
  }

 private:
  struct Seen {
    Time due;
    bool holds = true;
  };

  std::map<std::string, Seen> seen_;
};

}  // namespace rateio::kube::agent
