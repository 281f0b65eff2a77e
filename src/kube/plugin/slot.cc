#include "kube/plugin/slot.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "kube/objects/names.h"

namespace rateio::kube {
namespace {

constexpr std::string_view kSlotPrefix = "slot-";

}  // namespace

std::string slot_name(Slot slot) { return std::string(kSlotPrefix) + std::to_string(slot); }

std::optional<Slot> parse_slot(std::string_view name) {
  if (!name.starts_with(kSlotPrefix)) return std::nullopt;
  Slot slot = 0;
  std::from_chars(name.begin() + kSlotPrefix.size(), name.end(), slot);
  return slot_name(slot) == name ? std::optional(slot) : std::nullopt;
}

Result<Slots> parse_slots(std::span<const std::string> names) {
  Slots slots;
  for (const std::string& name : names) {
    const std::optional<Slot> slot = parse_slot(name);
    if (!slot) return fail(Code::kInvalid, "{} is not a device of {}", quote(name), kCardsLimit);
    slots.insert(*slot);
  }
  if (slots.empty()) return fail(Code::kInvalid, "the call names no device");
  return slots;
}

Slots held_slots(std::span<const Holding> holdings) {
  Slots slots;
  for (const Holding& holding : holdings) {
    if (holding.resource != kCardsLimit) continue;
    for (const std::string& name : holding.devices) {
      if (const std::optional<Slot> slot = parse_slot(name)) slots.insert(*slot);
    }
  }
  return slots;
}

Result<Holder> find_holder(std::span<const Holding> holdings, const Slots& slots) {
  const std::string name = slot_name(*slots.begin());
  const Holder* found = nullptr;
  bool holds_all = false;
  for (const Holding& holding : holdings) {
    const Slots held = held_slots({&holding, 1});
    if (std::ranges::none_of(slots, [&](Slot slot) { return held.contains(slot); })) continue;
    // A kubelet that has just started still lists the devices of pods that have ended.
    if (found) {
      return fail(Code::kUnavailable, "the kubelet lists both {}/{} and {}/{} with {}",
                  found->space, found->pod, holding.holder.space, holding.holder.pod, name);
    }
    found = &holding.holder;
    holds_all = std::ranges::includes(held, slots);
  }
  if (holds_all) return *found;
  return fail(Code::kNotFound,
              "the kubelet lists no container with {}; an init container with {} needs a later "
              "container with at least as many",
              name, kCardsLimit);
}

}  // namespace rateio::kube
