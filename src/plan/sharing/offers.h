// What each size of a card's part can do for a model that has the part to itself.
#pragma once

#include "plan/sharing/servers.h"

namespace rateio::plan::sharing {

// MPS shares come in these parts of a card: sevenths, to compare with MIG, and quarters of those.
inline constexpr uint32_t kMpsWidth = 28;

struct PartSize {
  // In MIG's compute slices, or of kMpsWidth.
  uint32_t width = 1;
  uint32_t percent = 100;
  std::optional<Bytes> memory;
  const cluster::MigProfile* instance = nullptr;
};

// From the smallest up, so that each could stand in the place of the next. For dedicated cards,
// there is one.
std::vector<PartSize> part_sizes(const Hardware& hardware, Strategy strategy);

struct Offer {
  size_t size = 0;
  // The row that serves most there.
  serving::Measurement row;
  // So many times as slow as measured.
  double stretch = 1;
  Bytes memory;
  // Of the model's requests at `load` times its rate; up to 1.
  double share = 0;
};

// For each of `sizes` that serves more than those before it. `is_by_rule` takes a row's throughput
// for what it serves, and otherwise that is the most that keeps the SLO in simulation.
std::vector<Offer> find_offers(const Problem& problem, size_t service,
                               std::span<const PartSize> sizes, double load, bool is_by_rule);

// At the stated rate.
Outcome simulate_offer(const Problem& problem, size_t service, const Offer& offer, double share);

}  // namespace rateio::plan::sharing
