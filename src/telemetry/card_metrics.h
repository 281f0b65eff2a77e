#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/units.h"

namespace prometheus {
class Registry;
}  // namespace prometheus

namespace rateio::telemetry {

// The rateio_card_* series of one device, which docs/cards.md lists. A figure that is absent has no
// series. For one thread at a time; the registry must outlive it.
class CardMetrics {
 public:
  struct Identity {
    std::string device;
    std::string product;
    std::string uuid;
    std::string board;
    std::string kind;
    std::string driver;
    // Its power and energy are those of a board of which it is only a part.
    bool shares_board = false;
  };

  struct Sample {
    Time time;
    std::optional<Bytes> used;
    std::optional<Bytes> free;
    std::optional<double> utilisation;
    std::optional<double> watts;
    std::optional<double> most_watts;
    // Both count up from any start.
    std::optional<double> joules;
    uint64_t inferences = 0;
    bool lost = false;
  };

  CardMetrics(prometheus::Registry& registry, const Identity& identity);
  CardMetrics(CardMetrics&&) noexcept;
  ~CardMetrics();

  void record(const Sample& sample);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::telemetry
