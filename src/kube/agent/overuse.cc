#include "kube/agent/overuse.h"

#include <fmt/format.h>

#include "base/text.h"

namespace rateio::kube::agent {

std::vector<Sanction> Overuse::judge(std::span<const Use> uses, Time now) {
  std::vector<Sanction> sanctions;
  for (const Use& use : uses) {
    if (!use.needs_policing() || use.pod->deadline) continue;
    if (!use.memory || *use.memory <= mebibytes(use.grant->mib)) continue;
    const auto [entry, is_new] =
        excesses_.try_emplace({use.pod->uid, use.container->name, use.card});
    Excess& excess = entry->second;
    if (!is_new && excess.last_seen == last_judged_) excess.lasted += now - last_judged_;
    excess.last_seen = now;
    const std::string facts = fmt::format(
        "container {} uses {} MiB of card {} but was given {} MiB", quote(use.container->name),
        (use.memory->count + mebibytes(1).count - 1) >> 20, use.card, use.grant->mib);
    if (is_new) {
      const std::string then = grace_ ? ", or it is evicted in " + to_string(*grace_) : "";
      sanctions.push_back(
          {use.pod, false, fmt::format("{}; use less or ask for more{}", facts, then)});
    } else if (grace_ && excess.lasted >= *grace_ && now >= excess.next_eviction) {
      excess.next_eviction = now + std::min(kRetry, *grace_);
      sanctions.push_back({use.pod, true, facts});
    }
  }
  const Duration memory = grace_.value_or(std::chrono::minutes(10));
  std::erase_if(excesses_,
                [&](const auto& entry) { return now - entry.second.last_seen > memory; });
  last_judged_ = now;
  return sanctions;
}

}  // namespace rateio::kube::agent
