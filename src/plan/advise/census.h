// A history sorted into workloads, with when each of their pods held cards.
#pragma once

#include "plan/advise/owner.h"
#include "plan/advise/size.h"

namespace rateio::plan::advise {

// The name of a model that the input does not give.
inline constexpr std::string_view kUnnamedModel = "unknown";

// Compute below this many thousandths is idle.
inline constexpr uint32_t kIdleBelow = 50;
// An empty card may show a little memory in use, for the driver or a display.
inline constexpr uint32_t kEmptyBelowMib = 512;

// One pod's unbroken time on its cards, in steps.
struct Stint {
  uint32_t first = 0;
  uint32_t end = 0;
  // In Census::models.
  uint32_t model = 0;
  uint32_t cards = 1;
};

// One container of the pods of one owner, or else a card.
struct Workload {
  Owner owner;
  std::string container;
  Use use = Use::kPod;
  // In History::tracks and Census::models. Neither is empty.
  std::vector<uint32_t> tracks;
  std::vector<uint32_t> models;
  std::vector<Stint> stints;
  // All that were seen, and the most at once.
  uint32_t pods = 0;
  uint32_t replicas = 0;
  // As its last pod had them.
  uint32_t cards = 1;
  Size held;
  // Some pod of it had more than one card.
  bool has_several_cards = false;
  // It is a card in MIG mode, whose instances the metrics do not tell apart.
  bool is_divided = false;
  uint32_t end = 0;

  // "NAMESPACE/NAME", or for a card "NODE/INDEX".
  std::string name() const;
  bool has_owner_of(const Workload& other) const;
};

struct Census {
  std::vector<Model> models;
  // For each of History::cards.
  std::vector<uint32_t> model_of_card;
  // By namespace, name, kind and container.
  std::vector<Workload> workloads;
  // By model and step: the cards that there were, and those of them that some workload held.
  std::vector<std::vector<int32_t>> present;
  std::vector<std::vector<int32_t>> held;
  // Tracks of pods that shared a card without Rateio, which are in no workload.
  size_t sharers = 0;
};

Census take_census(const History& history);

// The highest sum at any step of weights that each last for a time.
class Overlap {
 public:
  void add(uint32_t first, uint32_t end, int64_t weight);
  int64_t peak();

 private:
  std::vector<std::pair<uint32_t, int64_t>> changes_;
};

}  // namespace rateio::plan::advise
