// What a pod takes of a card.
#pragma once

#include "cluster/cards.h"
#include "cluster/request.h"

namespace rateio::plan::advise {

using cluster::Isolation;
using cluster::kWholeCard;

// The cards of one model.
struct Model {
  // As Rateio names it where `is_known`, and otherwise as the driver does.
  std::string name;
  bool is_known = false;
  bool is_vgpu = false;
  // All of its memory, and what the scheduler can be trusted to have for pods. Zero where unknown.
  uint32_t mib = 0;
  uint32_t usable_mib = 0;
  std::span<const cluster::MigProfile> profiles;
  // On its largest node.
  uint32_t node_cards = 1;
  uint32_t mig_cards = 0;

  // Null where it has none of that name. A "+me" does not matter.
  const cluster::MigProfile* profile(std::string_view wanted) const;
};

// Of each of a pod's cards.
struct Size {
  Isolation isolation = Isolation::kWhole;
  uint32_t mib = 0;
  uint32_t compute_milli = kWholeCard;
  // Only under MIG.
  std::string profile;

  // It shares a card by other means than Rateio's, and nothing tells its part.
  bool is_unsized() const { return isolation == Isolation::kTimeSlice && mib == 0; }
  friend bool operator==(const Size&, const Size&) = default;
};

// The thousandths of a card that a quota counts, rounded up.
uint32_t charge_of(const Size& size, const Model& model);

// The thousandths of its card's compute that an instance has, also where the model is unknown.
uint32_t compute_of_instance(std::string_view profile, const Model& model);

// "whole", "mig 1g.10gb" or "mps 6.5 GiB, 25%".
std::string to_string(const Size& size);

// "6.5", "25%" and "3.5 days".
std::string in_gib(double mib);
std::string in_percent(double milli);
std::string in_words(std::chrono::seconds span);

}  // namespace rateio::plan::advise
