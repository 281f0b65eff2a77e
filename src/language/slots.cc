#include "language/slots.h"

#include <algorithm>
#include <map>

namespace rateio::language {

std::optional<Slots::Opening> Slots::open(TenantId tenant, std::span<const Token> prefix,
                                          const IsWhole& is_whole) {
  // A tenant's latest is the last to be taken.
  std::map<TenantId, uint64_t> latest;
  for (const Slot& slot : slots_)
    latest[slot.tenant] = std::max(latest[slot.tenant], slot.closed_at);
  const auto worth = [&](const Slot& slot) {
    return std::pair(
        slot.closed_at > 0 && slot.tenant != tenant && slot.closed_at == latest[slot.tenant],
        slot.closed_at);
  };
  Opening opening;
  std::optional<uint32_t> oldest;
  for (uint32_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    if (!slot.is_live && (!oldest || worth(slot) < worth(slots_[*oldest]))) oldest = index;
    if (slot.tenant != tenant) continue;
    const auto common =
        static_cast<uint32_t>(std::ranges::mismatch(prefix, slot.tokens).in1 - prefix.begin());
    if (common > opening.reused && is_whole(index, common))
      opening = {.source = index, .reused = common};
  }
  if (!oldest) return std::nullopt;
  // A conversation goes on in its own slot. One that only begins alike leaves the other whole.
  const Slot& source = slots_[opening.source];
  const bool goes_on =
      opening.reused > 0 && !source.is_live && size_t{2} * opening.reused >= source.tokens.size();
  opening.slot = goes_on ? opening.source : *oldest;
  if (opening.slot == opening.source) opening.kept = opening.reused;
  slots_[opening.slot] = {tenant, {prefix.begin(), prefix.begin() + opening.reused}, true};
  return opening;
}

void Slots::append(uint32_t slot, std::span<const Token> tokens) {
  slots_[slot].tokens.insert(slots_[slot].tokens.end(), tokens.begin(), tokens.end());
}

void Slots::close(uint32_t slot, bool keep) {
  slots_[slot].is_live = false;
  slots_[slot].closed_at = ++clock_;
  if (!keep || slots_[slot].tokens.empty()) slots_[slot] = {};
}

std::vector<uint32_t> Slots::make_room(uint32_t cells) {
  uint64_t used = cells;
  std::vector<uint32_t> kept;
  for (uint32_t index = 0; index < slots_.size(); ++index) {
    if (slots_[index].is_live) used += size(index);
    if (slots_[index].closed_at > 0) kept.push_back(index);
  }
  std::ranges::sort(kept, std::greater(), [&](uint32_t index) { return slots_[index].closed_at; });
  std::vector<uint32_t> emptied;
  std::vector<TenantId> served;
  uint64_t beyond_latest = 0;
  for (const uint32_t index : kept) {
    const bool is_latest = !std::ranges::contains(served, slots_[index].tenant);
    const bool is_worth_it =
        size(index) >= least_kept_ && beyond_latest + size(index) <= most_kept_;
    if (used + size(index) > cells_ || (!is_latest && !is_worth_it)) {
      slots_[index] = {};
      emptied.push_back(index);
      continue;
    }
    used += size(index);
    if (is_latest) {
      served.push_back(slots_[index].tenant);
    } else {
      beyond_latest += size(index);
    }
  }
  return emptied;
}

}  // namespace rateio::language
