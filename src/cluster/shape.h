// An ask worked out for a fleet: what it would take of each kind of card, at each isolation.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "cluster/fleet.h"

namespace rateio::cluster {

// For each class, the isolations that a pod which names none may get, from the most wanted.
using IsolationPolicy = std::array<std::vector<Isolation>, kClassCount>;

IsolationPolicy default_isolation();

struct Way {
  // For each kind of card. None where that kind can never serve.
  std::vector<std::optional<Cut>> cuts;
  // No card with less room than this fits any of them.
  uint16_t least_room = 0;
};

struct Shape {
  uint32_t cpu_milli = 0;
  uint32_t host_mib = 0;
  uint32_t cards = 0;
  // From the most wanted, each with some cut. With no cards there is one, with none.
  std::vector<Way> ways;

  // By the first way that has one.
  const Cut* cut_for(size_t kind) const;
  // What it is charged where that is least, or zero if no card can serve it.
  Amount least_charge() const;
};

// Of the profile at that index, and of a card that is not in MIG mode. `memory_milli` is the part
// that `mib` was worked out from, or 0.
Cut instance_cut(const MigRules& mig, uint8_t index, bool media);
Cut share_cut(const Kind& kind, Isolation isolation, uint32_t mib, uint32_t memory_milli,
              uint32_t compute_milli);

// `ask` must have passed check().
Shape shape_of(const Ask& ask, Class rank, const IsolationPolicy& policy, const Fleet& fleet);

// The isolations that shape_of() tries.
std::vector<Isolation> isolations_of(const Ask& ask, Class rank, const IsolationPolicy& policy);

bool accepts_model(const Ask& ask, std::string_view model);

// Keeps the cuts for which `keeps` holds, given their model and the charge for all the cards.
Shape narrowed(Shape shape, const Fleet& fleet, const std::function<bool(uint16_t, Amount)>& keeps);

}  // namespace rateio::cluster
