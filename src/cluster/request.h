// What a pod asks of the cluster.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "base/units.h"
#include "base/work_class.h"

namespace rateio::cluster {

enum class PodId : uint64_t {};
// A place in the list that the fleet was made from.
enum class NodeId : uint32_t {};

// Parts of one card are thousandths.
inline constexpr uint32_t kWholeCard = 1000;
inline constexpr uint32_t kMostCardsOnNode = 64;
inline constexpr uint32_t kLargestGang = 1024;

// A number of cards: the one unit of quotas, whatever form a request has.
struct Amount {
  int64_t millionths = 0;

  friend auto operator<=>(Amount, Amount) = default;
  friend Amount operator+(Amount a, Amount b) { return {a.millionths + b.millionths}; }
  friend Amount operator-(Amount a, Amount b) { return {a.millionths - b.millionths}; }
  friend Amount operator*(Amount a, size_t n) { return {a.millionths * static_cast<int64_t>(n)}; }
  Amount operator-() const { return {-millionths}; }
  Amount& operator+=(Amount other) { return *this = *this + other; }
  double cards() const { return static_cast<double>(millionths) / 1e6; }
};

inline constexpr Amount kOneCard{1'000'000};

// "3.5", to three places at most.
std::string to_string(Amount amount);

enum class Isolation : uint8_t { kTimeSlice, kMps, kMig, kWhole };

// "time-slice", "mps", "mig" or "whole".
std::string_view to_string(Isolation isolation);
// Letter case and punctuation do not matter.
std::optional<Isolation> parse_isolation(std::string_view name);

// All of it is on one node, and the cards are of one kind.
struct Ask {
  uint32_t cpu_milli = 0;
  uint32_t host_mib = 0;
  uint32_t cards = 0;
  // Of each card; 0 says nothing. Memory that is given in neither way is the same part as the
  // compute. With no size at all, the pod gets all of each card.
  uint32_t card_mib = 0;
  uint32_t memory_milli = 0;
  uint32_t compute_milli = 0;
  // Without one, the pod's class decides.
  std::optional<Isolation> isolation;
  // Exactly this MIG profile, such as "1g.10gb" or "1g.10gb+me", in place of a size.
  std::string profile;
  // Empty for any. Letter case does not matter.
  std::vector<std::string> models;

  friend auto operator<=>(const Ask&, const Ask&) = default;
};

// Refuses what contradicts itself, whatever the cluster.
Result<> check(const Ask& ask);

struct Pod {
  PodId id{};
  std::string name;
  Ask ask;
  TenantId tenant{};
  Class rank = Class::kBatch;
  // Within a class, the higher goes first.
  int32_t priority = 0;
  // The pods of a tenant that name one gang start together, once there are this many.
  std::string gang;
  uint32_t gang_size = 1;
  // Its gang must be on one node, as the containers of a Kubernetes pod are.
  bool is_container = false;
  // The nodes that it may use, in order. Null for all.
  std::shared_ptr<const std::vector<NodeId>> nodes;
  // The longest that it runs, where something enforces that.
  std::optional<Duration> run_limit;
  // Whether a defragmentation plan may restart it elsewhere.
  bool movable = false;

  bool may_use(NodeId node) const;
};

}  // namespace rateio::cluster
