// Adds up the card time of bound pods.
#pragma once

#include "kube/scheduler/book.h"

namespace rateio::kube {

class CardMeter {
 public:
  struct Account {
    std::string tenant;
    std::string space;
    std::string model;
    Class rank{};
    std::string pool;

    friend auto operator<=>(const Account&, const Account&) = default;
  };

  void start(PodKey pod, const Account& account, cluster::Amount cards, Time now);
  void stop(PodKey pod, Time now);
  void stop_all(Time now);

  // Card-seconds so far. An account that has held nothing for an hour is forgotten.
  std::vector<std::pair<Account, double>> read(Time now);

 private:
  struct Line {
    cluster::Amount cards;
    size_t pods = 0;
    double seconds = 0;
    Time changed;

    double seconds_at(Time now) const {
      return seconds + cards.cards() * to_seconds(now - changed);
    }
    void add(cluster::Amount more, int sign, Time now);
  };

  std::map<Account, Line> lines_;
  std::multimap<PodKey, std::pair<Line*, cluster::Amount>> running_;
};

}  // namespace rateio::kube
