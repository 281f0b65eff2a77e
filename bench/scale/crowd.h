// The server's pool on a simulated clock, under a crowd of models and tenants. Whatever their
// number, it gets the same requests at the same moments, so only what they cost it can differ.
#pragma once

#include <cstdint>

#include "base/units.h"

namespace rateio::bench {

struct Crowd {
  enum class Load {
    // At random: a tenth of what the cards can do unbatched, and nine tenths. The SLO is 50 ms.
    kIdle,
    kBusy,
    // With no SLO, 8,000 clients each send again as soon as they are answered.
    kBacklogged,
    // At random, twice what full batches can do. The SLO is a second, so thousands wait.
    kOverloaded,
  };

  uint32_t models = 1;
  uint32_t tenants = 1;
  // Any tenant asks for any model. Otherwise as few share one as their numbers allow.
  bool is_mixed = false;
  uint32_t cards = 1;
  Load load = Load::kIdle;
  // So many are counted, after the pool has learnt the models and its queues have filled.
  uint64_t requests = 0;
};

struct CrowdCost {
  // Of the pool, and of the little that stands in for clients and cards.
  Duration cpu_time{};
  uint64_t answered = 0;
  uint64_t served = 0;
  uint64_t on_time = 0;
  uint64_t runs = 0;
};

CrowdCost play(const Crowd& crowd);

}  // namespace rateio::bench
