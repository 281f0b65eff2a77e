#include "cluster/nearest_fit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "cluster/phrases.h"
#include "cluster/placing.h"

namespace rateio::cluster {
namespace {

class FitReport {
 public:
  FitReport(const Fleet& fleet, const Pod& pod, const Shape& shape,
            std::span<const Isolation> isolations)
      : fleet_(fleet), ask_(pod.ask), shape_(shape), isolations_(isolations) {
    for (const NodeId id : fleet.ids()) {
      if (pod.may_use(id)) nodes_.push_back(id);
    }
    if (pod.nodes) among_ = fmt::format(" among its {}", count_text(nodes_.size(), "allowed node"));
  }

  Reason write() {
    if (nodes_.empty()) return {Blocker::kImpossible, "may use none of the nodes"};
    if (std::optional<std::string> never = impossibility()) return {Blocker::kImpossible, *never};
    if (std::optional<Reason> reason = host_shortage()) return *reason;
    return {Blocker::kCards, fmt::format("needs {}; {}", need(), card_shortage())};
  }

 private:
  std::string name(NodeId id) const { return printable(fleet_.spec(id).name); }
  bool only(Isolation isolation) const {
    return isolations_.size() == 1 && isolations_.front() == isolation;
  }
  bool is_whole() const { return isolations_.front() == Isolation::kWhole; }

  std::string need() const {
    std::vector<std::string> models;
    for (const std::string& model : ask_.models) {
      if (!std::ranges::contains(models, printable(model))) models.push_back(printable(model));
    }
    const std::string card =
        fmt::format("{}{}card", fmt::join(models, " or "), models.empty() ? "" : " ");
    const std::string cards =
        ask_.cards == 1 ? "one " + card : fmt::format("each of {} {}s of a node", ask_.cards, card);
    if (!ask_.profile.empty()) return fmt::format("MIG {} on {}", printable(ask_.profile), cards);
    std::string size = ask_.card_mib > 0 ? mib_text(ask_.card_mib) : "";
    if (is_whole()) {
      return fmt::format("{}{}{}", count_text(ask_.cards, "whole " + card),
                         size.empty() ? "" : " with " + size, ask_.cards > 1 ? " on one node" : "");
    }
    if (ask_.memory_milli > 0) size = percent_text(ask_.memory_milli) + " of the memory";
    if (size.empty()) {
      size = ask_.compute_milli > 0 ? percent_text(ask_.compute_milli) : "all";
      return fmt::format("{} of {}{}", size, cards, only(Isolation::kMig) ? " as MIG" : "");
    }
    if (ask_.compute_milli > 0)
      size += " and " + percent_text(ask_.compute_milli) + " of the compute";
    return fmt::format("{} on {}{}", size, cards, only(Isolation::kMig) ? " as MIG" : "");
  }

  // How many cards of one kind could serve the pod if the node were empty.
  uint32_t servers_on(NodeId id) const {
    const std::vector<Card>& cards = fleet_.node(id).cards;
    uint32_t most = 0;
    for (size_t i = 0; i + most < cards.size(); ++i) {
      if (!shape_.cut_for(cards[i].kind)) continue;
      most = std::max<uint32_t>(most, std::ranges::count(cards, cards[i].kind, &Card::kind));
    }
    return most;
  }

  std::string why_no_card() const {
    const bool takes_mig = std::ranges::contains(isolations_, Isolation::kMig);
    bool has_model = false;
    uint64_t largest = 0;
    std::set<std::string_view> profiles;
    for (const NodeId id : nodes_) {
      for (const CardSpec& card : fleet_.spec(id).cards) {
        if (!accepts_model(ask_, card.model)) continue;
        has_model = true;
        if (card.profiles.empty() ? only(Isolation::kMig) : !takes_mig) continue;
        largest = std::max<uint64_t>(
            largest, card.profiles.empty() ? card.mib : card.profiles.back().memory.count >> 20);
        for (const MigProfile& profile : card.profiles) profiles.insert(profile.name);
      }
    }
    if (!has_model) return "there is no such card" + among_;
    if (largest == 0) {
      return fmt::format("{} such card{} is in MIG mode", only(Isolation::kMig) ? "no" : "every",
                         among_);
    }
    if (ask_.profile.empty()) return fmt::format("the largest{} has {}", among_, mib_text(largest));
    return fmt::format("the profiles{} are {}", among_, fmt::join(profiles, ", "));
  }

  std::optional<std::string> impossibility() const {
    uint32_t most_cards = 0;
    uint32_t most_cpu = 0;
    uint32_t most_mib = 0;
    for (const NodeId id : nodes_) {
      const uint32_t cards = servers_on(id);
      most_cards = std::max(most_cards, cards);
      if (cards < ask_.cards) continue;
      const NodeSpec& spec = fleet_.spec(id);
      most_cpu = std::max(most_cpu, spec.cpu_milli);
      if (spec.cpu_milli < ask_.cpu_milli) continue;
      if (spec.host_mib >= ask_.host_mib) return std::nullopt;
      most_mib = std::max(most_mib, spec.host_mib);
    }
    if (most_cards < ask_.cards) {
      return fmt::format("needs {}; {}", need(),
                         most_cards == 0
                             ? why_no_card()
                             : fmt::format("no node{} has more than {}", among_, most_cards));
    }
    const bool for_cpu = most_cpu < ask_.cpu_milli;
    return fmt::format(
        "needs {}; no node{} that could otherwise take it has more than {}",
        for_cpu ? cpu_text(ask_.cpu_milli) : mib_text(ask_.host_mib) + " of host memory", among_,
        for_cpu ? cpu_text(most_cpu) : mib_text(most_mib));
  }

  // Where some node has the cards, it is the node that falls short.
  std::optional<Reason> host_shortage() const {
    const auto part = [](uint32_t free, uint32_t wanted) {
      return free >= wanted ? 1 : static_cast<double>(free) / wanted;
    };
    std::optional<std::pair<double, NodeId>> nearest;
    for (const NodeId id : nodes_) {
      const Node& node = fleet_.node(id);
      const double met =
          std::min(part(node.free_cpu, ask_.cpu_milli), part(node.free_mib, ask_.host_mib));
      if ((!nearest || met > nearest->first) && fits_cards(fleet_, node, shape_))
        nearest = {met, id};
    }
    if (!nearest) return std::nullopt;
    const Node& node = fleet_.node(nearest->second);
    const bool for_cpu = node.free_cpu < ask_.cpu_milli;
    return Reason{
        for_cpu ? Blocker::kCpu : Blocker::kHostMemory,
        fmt::format(
            "needs {}{}; the nearest fit{} is {}, with {} free",
            for_cpu ? cpu_text(ask_.cpu_milli) : mib_text(ask_.host_mib) + " of host memory",
            ask_.cards > 0 ? " beside its cards" : "", among_, name(nearest->second),
            for_cpu ? cpu_text(node.free_cpu) : mib_text(node.free_mib))};
  }

  std::string card_shortage() const {
    if (ask_.cards == 1) return nearest_card();
    std::pair<uint32_t, NodeId> most{};
    for (const NodeId id : nodes_) {
      for (const Way& way : shape_.ways) {
        const uint32_t count = cards_with_room(fleet_, fleet_.node(id), way);
        if (count > most.first) most = {count, id};
      }
    }
    if (most.first == 0) return nearest_card();
    return fmt::format("the most{}{} is {} on {}", is_whole() ? " free" : " with room", among_,
                       most.first, name(most.second));
  }

  // The largest instance that can still be cut.
  const MigProfile* largest_instance(const Card& card) const {
    const MigRules& mig = *fleet_.kinds()[card.kind].mig;
    for (size_t i = mig.profiles().size(); i-- > 0;) {
      if (mig.best_start(card.taken(), i)) return &mig.profiles()[i];
    }
    return nullptr;
  }

  // How much of the cut the card has free, in the resource that it has least of.
  double part_met(const Card& card, const Cut& cut) const {
    if (cut.isolation == Isolation::kMig) {
      const MigProfile* largest = largest_instance(card);
      return largest ? static_cast<double>(largest->memory.count >> 20) / cut.mib : 0;
    }
    const double memory = static_cast<double>(card.free_mib()) / cut.mib;
    if (cut.compute_milli == 0) return memory;
    return std::min(memory, static_cast<double>(card.free_compute) / cut.compute_milli);
  }

  std::string nearest_card() const {
    double most = 0;
    const Card* nearest = nullptr;
    NodeId where{};
    for (const NodeId id : nodes_) {
      for (const Card& card : fleet_.node(id).cards) {
        const Cut* cut = shape_.cut_for(card.kind);
        const double met = cut ? part_met(card, *cut) : 0;
        if (met > most) std::tie(most, nearest, where) = std::tuple(met, &card, id);
      }
    }
    if (!nearest) return fmt::format("all such cards{} are full", among_);
    const Cut& cut = *shape_.cut_for(nearest->kind);
    if (cut.isolation == Isolation::kMig) {
      return fmt::format(
          "the largest instance that can be cut{} is {} on {}{}", among_,
          largest_instance(*nearest)->name, name(where),
          cut.media && nearest->media_taken ? ", whose media engines are taken" : "");
    }
    std::string free = percent_text(nearest->room);
    if (ask_.card_mib > 0 && !is_whole()) {
      free = mib_text(nearest->free_mib());
      if (ask_.compute_milli > 0) free += " and " + percent_text(nearest->free_compute);
    }
    std::string but;
    if (nearest->foreign_mib > 0) {
      but = fmt::format(", where processes of no pod's assignment use {}{}",
                        mib_text(nearest->foreign_mib),
                        most >= 1 && nearest->sharers == 0 ? " and allow only time-slicing" : "");
    } else if (most >= 1 && !std::ranges::contains(isolations_, nearest->mode)) {
      but = fmt::format(", but that card is in {} mode, not {}", to_string(nearest->mode),
                        to_string(cut.isolation));
    } else if (most >= 1) {
      but = fmt::format(", but that card has its limit of {} sharers", nearest->sharers);
    }
    return fmt::format("the most free{} is {} on {}{}", among_, free, name(where), but);
  }

  const Fleet& fleet_;
  const Ask& ask_;
  const Shape& shape_;
  std::span<const Isolation> isolations_;
  std::vector<NodeId> nodes_;
  std::string among_;
};

}  // namespace

Reason nearest_fit(const Fleet& fleet, const Pod& pod, const Shape& shape,
                   std::span<const Isolation> isolations) {
  return FitReport(fleet, pod, shape, isolations).write();
}

}  // namespace rateio::cluster
