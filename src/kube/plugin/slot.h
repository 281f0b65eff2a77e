// A slot is a device to the kubelet and no more: a name by which a container is found later.
#pragma once

#include <set>
#include <span>

#include "kube/plugin/plugin.h"

namespace rateio::kube {

using Slot = uint32_t;
// Those of one container. What it is given is kept under the lowest.
using Slots = std::set<Slot>;

// "slot-7"
std::string slot_name(Slot slot);
std::optional<Slot> parse_slot(std::string_view name);

// Fails for none, and for a name that is no slot's.
Result<Slots> parse_slots(std::span<const std::string> names);

// The container that holds all of them. The kubelet lists no init container that ends, but it has
// passed that one's slots on to a later container of the pod, which is then the answer.
Result<Holder> find_holder(std::span<const Holding> holdings, const Slots& slots);

Slots held_slots(std::span<const Holding> holdings);

}  // namespace rateio::kube
