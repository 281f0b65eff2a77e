// The cards that each tenant uses, with those under it, against its quotas.
#pragma once

#include <memory>

#include "cluster/tenants.h"

namespace rateio::cluster {

struct Limit {
  TenantId tenant{};
  ModelSlot model;

  friend bool operator==(const Limit&, const Limit&) = default;
};

class Usage {
 public:
  explicit Usage(std::shared_ptr<const Tenants> tenants);

  const Tenants& tenants() const { return *tenants_; }
  Usage emptied() const { return Usage(tenants_); }

  // Also to its ancestors. A negative amount gives back.
  void add(TenantId tenant, uint16_t model, Amount amount);

  Amount used(TenantId tenant, ModelSlot model = std::nullopt) const {
    return used_[tenants_->slot(tenant, model)];
  }
  // What no guarantee of its own covers.
  Amount borrowed(TenantId tenant) const;
  // Whether giving back cards of this model would lessen that.
  bool borrows(TenantId tenant, uint16_t model) const;
  // Whether its guarantees have room for this much more.
  bool covers(TenantId tenant, uint16_t model, Amount more) const;
  // The nearest limit, its own or an ancestor's, that this much more would exceed.
  std::optional<Limit> limit_against(TenantId tenant, uint16_t model, Amount more) const;

  // Compares what they borrow for their weights, where their branches of the tree part.
  std::weak_ordering compare_borrowing(TenantId a, TenantId b) const;

 private:
  Amount excess(TenantId tenant, uint16_t model, Amount more) const;

  std::shared_ptr<const Tenants> tenants_;
  std::vector<Amount> used_;
  // For each tenant, the sum over models of its use beyond that model's guarantee.
  std::vector<Amount> excess_;
};

}  // namespace rateio::cluster
