// Decides, for one card, whose use each figure is.
#pragma once

#include "plan/advise/history.h"

namespace rateio::plan::advise::sources {

// A card's tracks as each tool gave them.
struct Measured {
  // From dcgm-exporter, which gives each pod on a card the card's total.
  std::vector<Track> labelled;
  // From the agent, which measures a pod's own processes.
  std::vector<Track> attributed;
  // Of the card or its instances, with no holder. A later one counts over an earlier.
  std::vector<Track> bare;
};

// The tracks of a History, in order. `steps` and `step` are its own.
std::vector<Track> settle(Measured measured, uint32_t steps, std::chrono::seconds step);

}  // namespace rateio::plan::advise::sources
