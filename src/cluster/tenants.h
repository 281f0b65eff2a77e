// The tree of tenants, with what each is guaranteed and may not exceed.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cluster/request.h"

namespace rateio::cluster {

inline constexpr size_t kMostTenants = 10'000;
inline constexpr size_t kDeepestTenant = 8;

struct Quota {
  // With no model, the guarantee is of any cards and comes on top of those by model, and the limit
  // is on all cards together.
  std::string model;
  // A parent with none has the sum of its children's.
  std::optional<Amount> guarantee;
  std::optional<Amount> limit;

  friend bool operator==(const Quota&, const Quota&) = default;
};

struct TenantSpec {
  std::string name;
  // An earlier one in the list.
  std::optional<TenantId> parent;
  // Its part, against its siblings, of what is borrowed.
  uint32_t weight = 1;
  std::vector<Quota> quotas;
};

// A model's place in the fleet's list, or none for any model.
using ModelSlot = std::optional<uint16_t>;

// A tenant's id is its place in the list.
class Tenants {
 public:
  // A quota on a model that is not among `models` is checked, and has no effect.
  static Result<Tenants> make(std::vector<TenantSpec> specs, std::span<const std::string> models);

  size_t size() const { return specs_.size(); }
  size_t models() const { return models_; }
  const TenantSpec& spec(TenantId id) const { return specs_[index_of(id)]; }
  // Only these have pods.
  bool is_leaf(TenantId id) const { return !has_children_[index_of(id)]; }
  // The tenant, its parent, and so on up.
  std::span<const TenantId> path(TenantId id) const { return paths_[index_of(id)]; }
  // The same, short of the first that `other` is in too.
  std::span<const TenantId> path_apart(TenantId id, TenantId other) const;
  bool is_in(TenantId id, TenantId ancestor) const;

  Amount guarantee(TenantId id, ModelSlot model) const { return guarantees_[slot(id, model)]; }
  std::optional<Amount> limit(TenantId id, ModelSlot model) const {
    return limits_[slot(id, model)];
  }
  // Of every model and of any, together.
  Amount whole_guarantee(TenantId id) const;

  // An index for tables by tenant and model, which have size() * (models() + 1) entries.
  size_t slot(TenantId id, ModelSlot model) const {
    return index_of(id) * (models_ + 1) + (model ? *model : models_);
  }

 private:
  std::vector<TenantSpec> specs_;
  size_t models_ = 0;
  std::vector<bool> has_children_;
  std::vector<std::vector<TenantId>> paths_;
  std::vector<Amount> guarantees_;
  std::vector<std::optional<Amount>> limits_;
};

}  // namespace rateio::cluster
