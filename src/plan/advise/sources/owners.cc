#include "plan/advise/sources/owners.h"

#include <cmath>

namespace rateio::plan::advise::sources {

void Owners::set_owner(const std::string& space, const Owner& owned, Owner owner) {
  // Older releases write "<none>" for no owner.
  if (owner.kind.empty() || owner.kind == "<none>" || owner.name.empty()) owner = owned;
  owners_[{space, owned.kind, owned.name}] = std::move(owner);
}

void Owners::set_request(const Holder& holder, std::string_view resource, double amount) {
  constexpr double kMostCores = 1e6;
  constexpr double kMostBytes = 0x1p50;
  if (std::isnan(amount) || amount < 0) return;
  const Key key{holder.space, holder.pod, holder.container};
  if (resource == "cpu" && amount <= kMostCores) {
    cpu_milli_[key] = static_cast<uint32_t>(std::lround(amount * 1000));
  }
  if (resource == "memory" && amount <= kMostBytes) memory_[key] = {static_cast<uint64_t>(amount)};
}

void Owners::describe(Holder& holder) const {
  constexpr int kLongestChain = 3;
  Owner owner{"Pod", holder.pod};
  for (int link = 0; link < kLongestChain; ++link) {
    const auto found = owners_.find({holder.space, owner.kind, owner.name});
    if (found == owners_.end()) break;
    owner = found->second;
    holder.owner_kind = owner.kind;
    holder.owner_name = owner.name;
  }
  const Key key{holder.space, holder.pod, holder.container};
  if (const auto cpu = cpu_milli_.find(key); cpu != cpu_milli_.end())
    holder.cpu_milli = cpu->second;
  if (const auto memory = memory_.find(key); memory != memory_.end()) {
    holder.host_memory = memory->second;
  }
}

}  // namespace rateio::plan::advise::sources
