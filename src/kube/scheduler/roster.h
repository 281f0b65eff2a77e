// The Tenant objects as one tree, and whose each namespace is. A faulty tenant spoils only its own
// branch.
#pragma once

#include "kube/objects/tenant.h"

namespace rateio::kube {

class Roster {
 public:
  // With no objects at all, every namespace is of one tenant, "default".
  explicit Roster(std::span<const TenantObject* const> objects);

  // The last is the stray tenant.
  const std::vector<cluster::TenantSpec>& specs() const { return specs_; }
  // It has the running pods whose tenant is gone or faulty, and is guaranteed all that they hold:
  // a typing mistake must not get a team's services evicted.
  TenantId stray() const { return static_cast<TenantId>(specs_.size() - 1); }

  // The errors of these two are predicates of a pod.
  Result<TenantId> tenant_of(std::string_view space) const;
  Result<Class> class_for(TenantId tenant, std::optional<Class> asked) const;

  // None for one that is not in the tree.
  std::optional<TenantId> id_of(std::string_view name) const;
  // A predicate of the tenant, or nothing. One that is in the tree may have one too.
  std::string_view problem_of(std::string_view name) const;

 private:
  using Children = std::map<std::string_view, std::vector<const TenantObject*>>;

  void add_tree(const TenantObject& root, const Children& children);
  void claim_namespaces(const TenantObject& tenant, bool has_children);

  bool is_open_ = false;
  std::vector<cluster::TenantSpec> specs_;
  std::vector<std::vector<Class>> classes_;
  std::map<std::string, TenantId, std::less<>> ids_;
  // By namespace, and by tenant.
  TextMap owners_;
  TextMap problems_;
};

}  // namespace rateio::kube
