#include "kube/scheduler/site.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "kube/objects/names.h"

namespace rateio::kube {
namespace {

using cluster::Isolation;

constexpr size_t kMostRememberedConstraints = 1024;
constexpr std::string_view kMediaSuffix = "+me";

std::string label_of(const NodeObject& node, std::string_view name) {
  const auto found = node.labels.find(name);
  return found == node.labels.end() ? "" : found->second;
}

NodeObject shape_only(NodeObject node) {
  node.wanted.clear();
  if (!node.inventory) return node;
  node.inventory->instances.clear();
  for (CardReport& card : node.inventory->cards) {
    card = {card.uuid, card.model, card.mib, "", card.profiles};
  }
  return node;
}

std::optional<cluster::Cut> instance_cut(const cluster::MigRules& mig, std::string_view name) {
  const bool media = name.ends_with(kMediaSuffix);
  if (media) name.remove_suffix(kMediaSuffix.size());
  const auto found = std::ranges::find(mig.profiles(), name, &cluster::MigProfile::name);
  if (found == mig.profiles().end()) return std::nullopt;
  return cluster::instance_cut(mig, found - mig.profiles().begin(), media);
}

}  // namespace

Site::Site(std::span<const NodeObject* const> nodes) {
  std::vector<cluster::NodeSpec> specs;
  std::set<std::tuple<std::string, uint32_t, const void*>> kinds;
  for (const NodeObject* node : nodes) {
    if (!node->has_opted_in() || !node->inventory || specs.size() == cluster::kMostNodes) continue;
    cluster::NodeSpec spec = spec_of(*node);
    decltype(kinds) added;
    for (const cluster::CardSpec& card : spec.cards) {
      const std::tuple kind(lower(card.model), card.mib, card.profiles.data());
      if (!kinds.contains(kind)) added.insert(kind);
    }
    if (kinds.size() + added.size() > cluster::kMostCardKinds) continue;
    kinds.merge(added);
    ids_[node->name] = static_cast<cluster::NodeId>(specs.size());
    specs.push_back(std::move(spec));
    nodes_.push_back(*node);
  }
  fleet_ = cluster::Fleet::make(std::move(specs)).value();
}

cluster::NodeSpec Site::spec_of(const NodeObject& node) {
  cluster::NodeSpec spec{.name = node.name,
                         .cpu_milli = node.cpu_milli,
                         .host_mib = node.host_mib,
                         .zone = label_of(node, kZoneLabel),
                         .rack = label_of(node, kRackLabel)};
  for (const CardReport& card : node.inventory->cards) {
    const auto [known, added] = profiles_.try_emplace(card.profiles);
    for (const Profile& profile : added ? known->first : std::span<const Profile>()) {
      known->second.push_back({profile.name, profile.compute_slices, profile.memory_slices,
                               profile.starts, mebibytes(profile.mib)});
    }
    spec.cards.push_back({card.model, card.mib, known->second});
  }
  if (const cluster::Topology& links = node.inventory->topology; !links.empty()) {
    auto& shared = topologies_[links];
    if (!shared) shared = std::make_shared<const cluster::Topology>(links);
    spec.topology = shared;
  }
  return spec;
}

std::optional<cluster::NodeId> Site::id_of(std::string_view name) const {
  const auto found = ids_.find(name);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

NodeList Site::nodes_for(const Constraints& constraints) {
  if (allowed_.size() == kMostRememberedConstraints) allowed_.clear();
  const auto [known, added] = allowed_.try_emplace(constraints);
  if (!added) return known->second;
  std::vector<cluster::NodeId> ids;
  for (const cluster::NodeId id : fleet_->ids()) {
    if (node(id).closed_because().empty() && constraints.allows(node(id))) ids.push_back(id);
  }
  if (ids.size() < nodes_.size()) known->second = std::make_shared<decltype(ids)>(std::move(ids));
  return known->second;
}

std::vector<Grant> Site::grants_of(const cluster::Placement& placement) const {
  const cluster::Cut& cut = placement.cut;
  std::vector<Grant> grants;
  for (const cluster::Seat seat : placement.seats) {
    Grant grant{node(placement.node).inventory->cards[seat.card].uuid, cut.isolation, cut.mib,
                cut.compute_milli / 10U};
    if (cut.isolation == Isolation::kMig) {
      const cluster::MigProfile& profile =
          fleet_->kinds()[placement.kind].mig->profiles()[cut.profile];
      grant.mig = {std::string(profile.name) + std::string(cut.media ? kMediaSuffix : ""),
                   seat.start, profile.memory_slices};
    }
    grants.push_back(std::move(grant));
  }
  return grants;
}

std::optional<cluster::Placement> Site::placement_of(cluster::NodeId id,
                                                     std::span<const Grant> grants,
                                                     const cluster::Ask& ask) const {
  cluster::Placement placement{id};
  if (grants.empty()) return placement;
  const std::vector<CardReport>& cards = node(id).inventory->cards;
  for (const Grant& grant : grants) {
    const auto card = std::ranges::find(cards, grant.uuid, &CardReport::uuid);
    if (card == cards.end()) return std::nullopt;
    placement.seats.emplace_back(card - cards.begin(), grant.mig ? grant.mig->start : 0);
  }
  placement.kind = fleet_->node(id).cards[placement.seats.front().card].kind;
  const cluster::Kind& kind = fleet_->kinds()[placement.kind];
  const Grant& grant = grants.front();
  if (kind.mig.has_value() != grant.mig.has_value()) return std::nullopt;
  // A new driver may keep more of the card for itself.
  const std::optional<cluster::Cut> cut =
      kind.mig ? instance_cut(*kind.mig, grant.mig->profile)
               : cluster::share_cut(kind, grant.isolation, std::min(grant.mib, kind.mib),
                                    ask.memory_milli, 10 * grant.percent);
  if (!cut) return std::nullopt;
  placement.cut = *cut;
  return placement;
}

bool has_same_shape(const NodeObject& a, const NodeObject& b) {
  return shape_only(a) == shape_only(b);
}

}  // namespace rateio::kube
