// Chooses a workload's isolation and size.
//
// Under MPS and MIG a pod gets the compute of its own peak, and the scheduler never gives out more
// than a card has. So neighbours may peak at once, wherever they are put. Only time-sliced pods get
// less than their peak, and turns.h says which may.
#pragma once

#include "plan/advise/measure.h"
#include "plan/advise/settings.h"

namespace rateio::plan::advise {

struct Sizing {
  Size size;
  // Clauses, as are the cautions.
  std::string reason;
  std::vector<std::string> cautions;
  // It is time-sliced provided that its peaks coincide with no others'.
  bool needs_turn = false;
};

struct Case {
  const Workload& workload;
  const Measured& measured;
  // All of the census's.
  std::span<const Model> models;
  Class rank = Class::kOnline;
  // With its headroom set.
  Wish wish;
  // What the user wants for its class, where it can share a card that way.
  std::optional<Isolation> usual_isolation;
  // Whether a workload that was seen only briefly keeps what it has.
  bool needs_time = true;
  bool may_time_slice = true;
};

Sizing choose_size(const Case& given);

// What it gets under Rateio if nothing is changed: a share of no known size becomes a whole card.
Size size_kept(const Workload& workload);

}  // namespace rateio::plan::advise
