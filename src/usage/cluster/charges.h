// Who pays for the cards that a cluster's pods held. It does no I/O.
#pragma once

#include <set>

#include "usage/bill.h"

namespace rateio::usage {

// What a pod's own card time has in place of a model.
inline constexpr std::string_view kPodsModel = "(pods)";

// What a whole card costs for an hour.
class CardPrices {
 public:
  // "AMOUNT" for every model that has no price of its own, or "MODEL=AMOUNT".
  Result<> add(std::string_view text);
  // A model is named as the driver or the agent does. Letter case and punctuation do not matter.
  std::optional<Money> of(std::string_view model) const;
  // Of prices that may have been meant for one of these models, which got the general one.
  std::vector<std::string> warnings(const std::set<std::string>& models) const;

 private:
  std::map<std::string, Money> by_model_;
  std::vector<std::string> named_;
};

// One quarter of an hour. A pool's name is NAMESPACE/LABEL.
struct ClusterUse {
  struct Held {
    std::string tenant;
    std::string space;
    std::string card_model;
    // The pods' label, if they have one.
    std::string pool;
    double card_seconds = 0;
  };
  struct Pool {
    // The device time that its replicas had to give.
    double lane_seconds = 0;
    // By tenant, model and version.
    std::map<Item, double> device_seconds;
  };

  std::vector<Held> held;
  std::map<std::string, Pool> pools;
};

// What a reader of the bill should be told.
struct Doubts {
  std::set<std::string> models;
  std::set<std::string> unpriced_models;
  // Card seconds of pods that wore a pool's label while no replica of it was scraped.
  std::map<std::string, double> unseen_pools;
  std::set<std::string> pools_on_cards;
  std::set<std::string> pools;
};

// The lines' costs add up to that of the card time. A pool's goes to its tenants as far as they
// used its lanes, and the rest is a line with no tenant.
Result<std::vector<Line>> charge(const ClusterUse& use, const CardPrices& prices, Doubts& doubts);

}  // namespace rateio::usage
