// The stages of one decision: a free seat, whose step gets it, and who could come along.
#pragma once

#include "pool/batching.h"

namespace rateio::pool {

// A seat that a run could take now.
struct Opening {
  DeviceId device{};
  Class work_class = Class::kOnline;
  Lane* lane = nullptr;
  // The lane has an online run already, so only a much quicker one may start.
  bool overtakes = false;
  // Until a lane of the device should be free.
  Duration outlook{};
  // How many steps may be tried for it.
  size_t most_tries = SIZE_MAX;
};

struct Choice {
  // The step that the next run is built around, or null.
  const Waiting* head = nullptr;
  // Who is owed the run by share. The head's tenant may be borrowing it.
  TenantId owed{};
  bool within_share = false;
};

// The steps that could share a run with a head.
struct Mates {
  struct Guests {
    TenantId tenant{};
    double turn = 0;
    std::vector<const Waiting*> steps;
  };

  // The head, and those with as good a claim to the run, in the order of service.
  std::vector<const Waiting*> hosts;
  // The hosts were promised their SLO, and the guests were not.
  bool hosts_are_protected = false;
  // Every waiting tenant in turn, with those of its steps that may fill what room is left.
  std::vector<Guests> guests;
  RowSizes sizes;
  // Of hosts and guests together.
  size_t count = 0;
  uint64_t rows = 0;

  const Waiting& head() const { return *hosts.front(); }
  void add_hosts(Steps steps);
};

}  // namespace rateio::pool
