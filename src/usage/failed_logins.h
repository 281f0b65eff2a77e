// Decides which failed logins get a line of their own. The rest are counted, and none is lost.
#pragma once

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace rateio::usage {

class FailedLogins {
 public:
  static constexpr Duration kPeriod = std::chrono::minutes(1);
  // For each door and source, in a period.
  static constexpr uint64_t kLinesEach = 3;
  // For each door, in a period. Further sources are counted together.
  static constexpr size_t kMostSources = 256;

  struct LeftOut {
    std::string door;
    // Empty for the sources that there was no room to tell apart.
    std::string source;
    uint64_t count = 0;
    uint64_t with_key = 0;
  };

  // Whether this one gets a line.
  bool note(std::string_view door, std::string_view peer, bool had_key, Time now) {
    if (!period_end_) period_end_ = now + kPeriod;
    std::map<std::string, Tally>& sources = doors_[std::string(door)];
    std::string source = source_of(peer);
    if (sources.size() >= kMostSources && !sources.contains(source)) source.clear();
    Tally& tally = sources[source];
    if (!source.empty() && tally.lines < kLinesEach) {
      ++tally.lines;
      return true;
    }
    ++tally.left_out;
    tally.with_key += uint64_t{had_key};
    return false;
  }

  // When end_period() is due. A period begins with a failure.
  std::optional<Time> period_end() const { return period_end_; }

  std::vector<LeftOut> end_period() {
    std::vector<LeftOut> all;
    for (const auto& [door, sources] : doors_) {
      for (const auto& [source, tally] : sources) {
        if (tally.left_out > 0) all.push_back({door, source, tally.left_out, tally.with_key});
      }
    }
    doors_.clear();
    period_end_.reset();
    return all;
  }

 private:
  struct Tally {
    uint64_t lines = 0;
    uint64_t left_out = 0;
    uint64_t with_key = 0;
  };

  // One IPv6 host commonly has a whole /64, with which it could crowd out every other source.
  static std::string source_of(std::string_view peer) {
    std::string source(peer.substr(0, peer.find('%')));
    in6_addr address{};
    if (inet_pton(AF_INET6, source.c_str(), &address) != 1 || source == "::1") return source;
    std::fill_n(address.s6_addr + 8, 8, 0);
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, &address, text.data(), text.size()) + std::string("/64");
  }

  std::map<std::string, std::map<std::string, Tally>> doors_;
  std::optional<Time> period_end_;
};

}  // namespace rateio::usage
