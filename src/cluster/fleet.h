// The nodes and cards of a cluster, and what is free on each.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cluster/mig.h"
#include "cluster/request.h"
#include "cluster/topology.h"

namespace rateio::cluster {

inline constexpr size_t kMostNodes = 100'000;
inline constexpr size_t kMostCardKinds = 256;
inline constexpr uint32_t kMostMpsClients = 48;
inline constexpr uint32_t kMostTimeSlices = 1000;

// A vGPU is a card like any other, with a model and a size of its own.
struct CardSpec {
  std::string model;
  uint32_t mib = 0;
  // Empty unless the administrator has put the card in MIG mode. They must outlive the fleet.
  std::span<const MigProfile> profiles;
};

struct NodeSpec {
  std::string name;
  uint32_t cpu_milli = 0;
  uint32_t host_mib = 0;
  std::vector<CardSpec> cards;
  // Null where it is not known.
  std::shared_ptr<const Topology> topology;
  // Either may be empty. A rack's name counts within its zone.
  std::string zone;
  std::string rack;
};

// Cards that are alike in model, size and MIG mode.
struct Kind {
  // A place in Fleet::models().
  uint16_t model = 0;
  uint32_t mib = 0;
  std::optional<MigRules> mig;
};

// What a pod takes of one card of some kind.
struct Cut {
  Isolation isolation = Isolation::kWhole;
  uint8_t profile = 0;
  bool media = false;
  uint16_t compute_milli = 0;
  uint32_t mib = 0;
  // The larger of its parts of the memory and the compute, or for MIG its part of the slices.
  Amount charge;

  friend bool operator==(const Cut&, const Cut&) = default;
};

struct Card {
  uint16_t kind = 0;
  uint16_t sharers = 0;
  // That of its sharers, and kWhole while it has none.
  Isolation mode = Isolation::kWhole;
  Slices slices = 0;
  Slices foreign_slices = 0;
  bool media_taken = false;
  uint16_t free_compute = kWholeCard;
  // The smaller of the parts of its memory and its compute that are free.
  uint16_t room = kWholeCard;
  // Foreign use comes on top of the pods', and together they may exceed the card.
  uint32_t unassigned_mib = 0;
  uint32_t foreign_mib = 0;

  uint32_t free_mib() const { return unassigned_mib - std::min(unassigned_mib, foreign_mib); }
  Slices taken() const { return slices | foreign_slices; }
  bool has_foreign() const { return foreign_mib > 0 || foreign_slices != 0; }
  bool is_empty() const { return sharers == 0 && !has_foreign(); }
  friend bool operator==(const Card&, const Card&) = default;
};

// What others than the scheduler's pods take of a node. All of a card that is out of order counts.
struct Foreign {
  struct OnCard {
    // The first counts on a card that is not in MIG mode, and the second on one that is.
    uint32_t mib = 0;
    Slices slices = 0;

    friend bool operator==(OnCard, OnCard) = default;
  };

  uint32_t cpu_milli = 0;
  uint32_t host_mib = 0;
  // It may be shorter than the node's list.
  std::vector<OnCard> cards;

  friend bool operator==(const Foreign&, const Foreign&) = default;
};

struct Node {
  uint32_t free_cpu = 0;
  uint32_t free_mib = 0;
  uint32_t pods = 0;
  // Nodes of one type are alike while they have no pods and no foreign use.
  uint32_t type = 0;
  bool has_foreign = false;
  // The largest and the sum of its cards' room.
  uint16_t most_room = 0;
  uint16_t room = 0;
  std::vector<Card> cards;
  // The same as what is free, but below zero where foreign use has overdrawn the node.
  int64_t cpu_balance = 0;
  int64_t mib_balance = 0;
  uint32_t foreign_cpu = 0;
  uint32_t foreign_mib = 0;

  friend bool operator==(const Node&, const Node&) = default;
};

struct Seat {
  uint8_t card = 0;
  // The first memory slice of a MIG instance.
  uint8_t start = 0;

  friend bool operator==(Seat, Seat) = default;
};

struct Placement {
  NodeId node{};
  uint32_t cpu_milli = 0;
  uint32_t host_mib = 0;
  // In the order of their cards. The kind and the cut mean nothing without any.
  std::vector<Seat> seats;
  uint16_t kind = 0;
  Cut cut;

  Amount charge() const { return cut.charge * seats.size(); }
  friend bool operator==(const Placement&, const Placement&) = default;
};

// A node alone, its rack, its zone, and the whole cluster.
inline constexpr size_t kDistances = 4;

// A copy is a second ledger of the same machines.
class Fleet {
 public:
  static Result<Fleet> make(std::vector<NodeSpec> specs);

  std::span<const NodeId> ids() const { return plant_->ids; }
  const Node& node(NodeId id) const { return nodes_[index_of(id)]; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const NodeSpec& spec(NodeId id) const { return plant_->specs[index_of(id)]; }
  const Topology& topology(NodeId id) const;
  const std::vector<Kind>& kinds() const { return plant_->kinds; }
  // As the first card of each spells it.
  const std::vector<std::string>& models() const { return plant_->models; }
  Amount capacity() const { return plant_->capacity; }

  // The sets of nodes that are at most `distance` apart, and the one that a node is in.
  const std::vector<std::vector<NodeId>>& domains(size_t distance) const {
    return plant_->domains[distance];
  }
  uint32_t domain_of(NodeId id, size_t distance) const {
    return plant_->domain_of[index_of(id)][distance];
  }

  // `cut` must be for the card's kind.
  bool fits(const Card& card, const Cut& cut) const {
    if (cut.isolation == Isolation::kMig) {
      return !(cut.media && card.media_taken) &&
             kinds()[card.kind].mig->best_start(card.taken(), cut.profile);
    }
    if (card.is_empty()) return true;
    // MPS needs the card to itself, so beside a foreign process there is only time-slicing.
    const Isolation mode = card.sharers == 0 ? Isolation::kTimeSlice : card.mode;
    const uint32_t most = cut.isolation == Isolation::kMps ? kMostMpsClients : kMostTimeSlices;
    return mode == cut.isolation && card.free_mib() >= cut.mib &&
           card.free_compute >= cut.compute_milli && card.sharers < most;
  }
  // Both require that the cut fits. The second gives the card as it would then be.
  Seat seat_on(const Node& node, uint8_t card, const Cut& cut) const;
  Card with(Card card, const Cut& cut) const;

  // Whether it is well formed, and all that it names is free.
  bool admits(const Placement& placement) const;
  // The same for its cards alone, as if there were no foreign use.
  bool can_record(const Placement& placement) const;
  void set_foreign(NodeId id, const Foreign& foreign);
  // Each undoes the other exactly. take() requires can_record().
  void take(const Placement& placement);
  void give(const Placement& placement) { give(nodes_[index_of(placement.node)], placement); }
  // The same on a copy of the placement's node, with no check.
  void take(Node& node, const Placement& placement) const { shift(node, placement, 1); }
  void give(Node& node, const Placement& placement) const { shift(node, placement, -1); }

 private:
  struct Plant {
    std::vector<NodeSpec> specs;
    std::vector<NodeId> ids;
    std::vector<Kind> kinds;
    std::vector<std::string> models;
    Amount capacity;
    std::array<std::vector<std::vector<NodeId>>, kDistances> domains;
    std::vector<std::array<uint32_t, kDistances>> domain_of;

    uint16_t kind_of(const CardSpec& card);
    void find_domains();
  };

  Fleet() = default;
  bool admits_cards(const Placement& placement, bool counts_foreign) const;
  void measure_room(Card& card) const;
  void shift(Node& node, const Placement& placement, int sign) const;
  void shift(Card& card, const Cut& cut, uint8_t start, int sign) const;

  std::shared_ptr<const Plant> plant_;
  std::vector<Node> nodes_;
};

}  // namespace rateio::cluster
