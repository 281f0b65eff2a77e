#include "plan/simulate/stranding.h"

#include <algorithm>
#include <map>

#include "cluster/placing.h"

namespace rateio::plan::simulate {
namespace {

// The most common stand for all.
constexpr size_t kMostKindsOfPod = 1024;

double usable_room(const cluster::Fleet& fleet, const cluster::Node& node,
                   const cluster::Shape& shape) {
  if (!fits_cards(fleet, node, shape)) return 0;
  double room = 0;
  for (const cluster::Card& card : node.cards) {
    const auto fits = [&](const cluster::Way& way) {
      return way.cuts[card.kind] && fleet.fits(card, *way.cuts[card.kind]);
    };
    if (std::ranges::any_of(shape.ways, fits)) room += card.room;
  }
  return room;
}

}  // namespace

Stranding::Stranding(const Scenario& scenario, const cluster::Fleet& fleet)
    : nodes_(fleet.nodes().size()) {
  std::map<std::pair<cluster::Ask, std::vector<cluster::Isolation>>, size_t> places;
  size_t kinds = 0;
  for (Common& kind : common_pods(scenario, fleet, true)) {
    if (kind.ask.cards == 0) continue;
    if (++kinds > kMostKindsOfPod) break;
    const Host host{std::exchange(kind.ask.cpu_milli, 0), std::exchange(kind.ask.host_mib, 0),
                    static_cast<double>(kind.pods)};
    std::vector<cluster::Isolation> ways;
    ways.reserve(kind.shape.ways.size());
    for (const cluster::Way& way : kind.shape.ways) {
      ways.push_back(
          (*std::ranges::find_if(way.cuts, &std::optional<cluster::Cut>::has_value))->isolation);
    }
    const auto [place, added] = places.try_emplace({kind.ask, ways}, groups_.size());
    if (added) groups_.push_back({std::move(kind.shape)});
    groups_[place->second].hosts.push_back(host);
  }
  // Types are numbered as they first come.
  for (const cluster::Node& node : fleet.nodes()) {
    if (node.type < served_.size()) continue;
    served_.emplace_back();
    for (uint32_t i = 0; i < groups_.size(); ++i) {
      if (fits_cards(fleet, node, groups_[i].shape)) served_.back().push_back(i);
    }
  }
}

Room Stranding::on(const cluster::Fleet& fleet, cluster::NodeId id) const {
  const cluster::Node& node = fleet.node(id);
  const cluster::NodeSpec& spec = fleet.spec(id);
  const double allocated =
      static_cast<double>(node.cards.size()) - static_cast<double>(node.room) / cluster::kWholeCard;
  if (node.room == 0 || node.pods == 0) return {allocated};
  Room sum;
  double pods = 0;
  for (const uint32_t index : served_[node.type]) {
    const double usable = usable_room(fleet, node, groups_[index].shape);
    for (const Host& host : groups_[index].hosts) {
      if (host.cpu_milli > spec.cpu_milli || host.mib > spec.host_mib) continue;
      pods += host.pods;
      sum.fragments += host.pods * (node.room - usable);
      if (host.cpu_milli > node.free_cpu || host.mib > node.free_mib)
        sum.host += host.pods * usable;
    }
  }
  const double scale = pods == 0 ? 0 : 1 / (pods * cluster::kWholeCard);
  return {allocated, sum.fragments * scale, sum.host * scale};
}

Room Stranding::of(const cluster::Fleet& fleet) {
  for (const cluster::NodeId id : changed_) {
    const Room now = on(fleet, id);
    const Room was = std::exchange(nodes_[index_of(id)], now);
    total_.allocated += now.allocated - was.allocated;
    total_.fragments += now.fragments - was.fragments;
    total_.host += now.host - was.host;
  }
  changed_.clear();
  // Rounding leaves a trace of what has gone.
  const auto clean = [](double cards) { return cards < 1e-9 ? 0 : cards; };
  return {clean(total_.allocated), clean(total_.fragments), clean(total_.host)};
}

}  // namespace rateio::plan::simulate
