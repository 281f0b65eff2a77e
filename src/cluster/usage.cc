#include "cluster/usage.h"

#include <algorithm>

namespace rateio::cluster {

Usage::Usage(std::shared_ptr<const Tenants> tenants)
    : tenants_(std::move(tenants)),
      used_(tenants_->size() * (tenants_->models() + 1)),
      excess_(tenants_->size()) {}

Amount Usage::excess(TenantId tenant, uint16_t model, Amount more) const {
  return std::max(Amount(), used(tenant, model) + more - tenants_->guarantee(tenant, model));
}

void Usage::add(TenantId tenant, uint16_t model, Amount amount) {
  if (amount == Amount()) return;
  for (const TenantId id : tenants_->path(tenant)) {
    excess_[index_of(id)] += excess(id, model, amount) - excess(id, model, {});
    used_[tenants_->slot(id, model)] += amount;
    used_[tenants_->slot(id, std::nullopt)] += amount;
  }
}

Amount Usage::borrowed(TenantId tenant) const {
  return std::max(Amount(), excess_[index_of(tenant)] - tenants_->guarantee(tenant, std::nullopt));
}

bool Usage::borrows(TenantId tenant, uint16_t model) const {
  return borrowed(tenant) > Amount() && excess(tenant, model, {}) > Amount();
}

bool Usage::covers(TenantId tenant, uint16_t model, Amount more) const {
  const Amount growth = excess(tenant, model, more) - excess(tenant, model, {});
  return growth == Amount() ||
         excess_[index_of(tenant)] + growth <= tenants_->guarantee(tenant, std::nullopt);
}

std::optional<Limit> Usage::limit_against(TenantId tenant, uint16_t model, Amount more) const {
  if (more == Amount()) return std::nullopt;
  for (const TenantId id : tenants_->path(tenant)) {
    for (const ModelSlot slot : {ModelSlot(model), ModelSlot()}) {
      const std::optional<Amount> limit = tenants_->limit(id, slot);
      if (limit && used(id, slot) + more > *limit) return Limit{id, slot};
    }
  }
  return std::nullopt;
}

std::weak_ordering Usage::compare_borrowing(TenantId a, TenantId b) const {
  const auto own = tenants_->path_apart(a, b);
  const auto theirs = tenants_->path_apart(b, a);
  if (own.empty() || theirs.empty()) return std::weak_ordering::equivalent;
  const auto for_weight = [&](TenantId id) {
    return borrowed(id).millionths / tenants_->spec(id).weight;
  };
  return for_weight(own.back()) <=> for_weight(theirs.back());
}

}  // namespace rateio::cluster
