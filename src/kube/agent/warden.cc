#include "kube/agent/warden.h"

#include <fmt/format.h>

namespace rateio::kube::agent {

void Warden::inspect(const Sight& sight, std::span<CardReport> cards) {
  police(sight);
  for (CardReport& card : cards) {
    if (const device::Board* board = sight.survey.find(card.uuid))
      count_foreign(sight, *board, card);
    if (card.problem.empty() || sight.is_paused) continue;
    const std::string message =
        fmt::format("card {} gets no new pods: {}", card.uuid, card.problem);
    if (conditions_.is_news(message, sight.now)) writer_.warn_of_node("GpuUnhealthy", message);
  }
  conditions_.sweep();
}

void Warden::police(const Sight& sight) {
  std::vector<Use> uses;
  for (const auto& entry : sight.uses)
    uses.insert(uses.end(), entry.second.begin(), entry.second.end());
  for (const Sanction& sanction : overuse_.judge(uses, sight.now)) {
    if (sanction.evicts) {
      writer_.evict(*sanction.pod, sanction.message);
    } else {
      writer_.warn_of_pod(*sanction.pod, "GpuMemoryExceeded", sanction.message);
    }
  }
  // All is foreign on a node that another plugin serves.
  if (!sight.stance.serves_kubelet) return;
  for (const Use& use : uses) {
    if (use.kind == Use::Kind::kForeign) name_intruder(use, sight.now);
  }
}

void Warden::name_intruder(const Use& use, Time now) {
  if (use.memory && *use.memory < mebibytes(ForeignGauge::kFloorMib)) return;
  // A process may outlast its pod for a moment, or be seen before it.
  if (!conditions_.is_news(use.card + (use.pod ? use.title() : use.command), now, interval_))
    return;
  writer_.warn_of_node(
      "ForeignGpuUse",
      fmt::format("{} uses {} of card {}, which Rateio did not assign to it", use.title(),
                  use.memory ? to_string(*use.memory) : "some", use.card));
}

void Warden::count_foreign(const Sight& sight, const device::Board& board, CardReport& card) {
  if (!board.is_mig) {
    const Bytes measured = foreign_memory(board, sight.uses.at(card.uuid), sight.pods);
    card.foreign_mib = std::min(card.mib, gauges_[card.uuid].note(measured, sight.now, interval_));
  }
  for (const Holding& holding : sight.holdings) {
    if (!is_held(holding, board, sight.pods)) continue;
    card.foreign_mib = card.mib;
    if (!card.profiles.empty())
      card.foreign_slices = (1U << card.profiles.back().memory_slices) - 1;
    const std::string message =
        fmt::format("pod {}/{} has card {} as {}, so none of it is given out", holding.holder.space,
                    holding.holder.pod, card.uuid, holding.resource);
    if (sight.stance.refusal.empty() && conditions_.is_news(message, sight.now)) {
      writer_.warn_of_node("ForeignGpuUse", message);
    }
  }
}

}  // namespace rateio::kube::agent
