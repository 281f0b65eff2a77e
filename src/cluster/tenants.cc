#include "cluster/tenants.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"

namespace rateio::cluster {
namespace {

// By the model's name in lower case.
using Guarantees = std::map<std::string, Amount>;

// Turns the sums of a tenant's children's guarantees into its own.
Result<> settle_guarantees(const TenantSpec& spec, Guarantees& guarantees) {
  const auto of_model = [](const Quota& quota) {
    return quota.model.empty() ? "" : " of model " + quote(quota.model);
  };
  std::set<std::string> seen;
  for (const Quota& quota : spec.quotas) {
    if (!seen.insert(lower(quota.model)).second) {
      return fail(Code::kInvalid, "tenant {} has two quotas for cards{}", quote(spec.name),
                  of_model(quota));
    }
    Amount& guarantee = guarantees[lower(quota.model)];
    if (quota.guarantee.value_or(guarantee) < guarantee) {
      return fail(
          Code::kInvalid, "tenant {} is guaranteed {} cards{}, but its children are guaranteed {}",
          quote(spec.name), to_string(*quota.guarantee), of_model(quota), to_string(guarantee));
    }
    guarantee = quota.guarantee.value_or(guarantee);
  }
  Amount whole;
  for (const auto& [model, guarantee] : guarantees) whole += guarantee;
  for (const Quota& quota : spec.quotas) {
    const Amount guarantee = quota.model.empty() ? whole : guarantees[lower(quota.model)];
    if (quota.limit && *quota.limit < guarantee) {
      return fail(Code::kInvalid, "tenant {} is guaranteed {} cards{}, but limited to {}",
                  quote(spec.name), to_string(guarantee), of_model(quota), to_string(*quota.limit));
    }
  }
  return {};
}

Result<std::vector<std::vector<TenantId>>> paths_of(const std::vector<TenantSpec>& specs) {
  std::vector<std::vector<TenantId>> paths;
  std::set<std::string> names;
  for (const TenantSpec& spec : specs) {
    if (!names.insert(lower(spec.name)).second) {
      return fail(Code::kInvalid, "two tenants are called {}", quote(spec.name));
    }
    if (spec.weight == 0) {
      return fail(Code::kInvalid, "tenant {} has a weight of 0; to stop it borrowing, limit it",
                  quote(spec.name));
    }
    if (spec.parent && index_of(*spec.parent) >= paths.size()) {
      return fail(Code::kInvalid, "tenant {} comes before its parent", quote(spec.name));
    }
    std::vector<TenantId> path =
        spec.parent ? paths[index_of(*spec.parent)] : std::vector<TenantId>();
    path.insert(path.begin(), static_cast<TenantId>(paths.size()));
    if (path.size() > kDeepestTenant) {
      return fail(Code::kInvalid, "tenant {} is more than the limit of {} levels deep",
                  quote(spec.name), kDeepestTenant);
    }
    paths.push_back(std::move(path));
  }
  return paths;
}

}  // namespace

Result<Tenants> Tenants::make(std::vector<TenantSpec> specs, std::span<const std::string> models) {
  if (specs.size() > kMostTenants) {
    return fail(Code::kTooLarge, "there are {} tenants, and the limit is {}", specs.size(),
                kMostTenants);
  }
  std::map<std::string, ModelSlot> slots{{"", std::nullopt}};
  for (size_t i = 0; i < models.size(); ++i) slots.emplace(lower(models[i]), i);
  Tenants tenants;
  tenants.paths_ = RATEIO_TRY(paths_of(specs));
  tenants.models_ = models.size();
  tenants.has_children_.resize(specs.size());
  tenants.guarantees_.resize(specs.size() * (models.size() + 1));
  tenants.limits_.resize(tenants.guarantees_.size());
  std::vector<Guarantees> guarantees(specs.size());
  for (size_t i = specs.size(); i-- > 0;) {
    const TenantSpec& spec = specs[i];
    const auto slot_of = [&](const std::string& model) {
      return tenants.slot(static_cast<TenantId>(i), slots.at(model));
    };
    RATEIO_TRY(settle_guarantees(spec, guarantees[i]));
    if (spec.parent) tenants.has_children_[index_of(*spec.parent)] = true;
    for (const auto& [model, guarantee] : guarantees[i]) {
      if (spec.parent) guarantees[index_of(*spec.parent)][model] += guarantee;
      if (slots.contains(model)) tenants.guarantees_[slot_of(model)] = guarantee;
    }
    for (const Quota& quota : spec.quotas) {
      const std::string model = lower(quota.model);
      if (slots.contains(model)) tenants.limits_[slot_of(model)] = quota.limit;
    }
  }
  tenants.specs_ = std::move(specs);
  return tenants;
}

std::span<const TenantId> Tenants::path_apart(TenantId id, TenantId other) const {
  std::span<const TenantId> own = path(id);
  for (auto theirs = path(other); !own.empty() && !theirs.empty() && own.back() == theirs.back();) {
    own = own.first(own.size() - 1);
    theirs = theirs.first(theirs.size() - 1);
  }
  return own;
}

bool Tenants::is_in(TenantId id, TenantId ancestor) const {
  return std::ranges::contains(path(id), ancestor);
}

Amount Tenants::whole_guarantee(TenantId id) const {
  Amount whole = guarantee(id, std::nullopt);
  for (size_t model = 0; model < models_; ++model) whole += guarantee(id, model);
  return whole;
}

}  // namespace rateio::cluster
