#include "kube/scheduler/roster.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "cluster/fleet.h"

namespace rateio::kube {

Roster::Roster(std::span<const TenantObject* const> objects) : is_open_(objects.empty()) {
  std::vector<const TenantObject*> by_age(objects.begin(), objects.end());
  std::ranges::sort(by_age, {},
                    [](const auto* each) { return std::tie(each->created, each->name); });
  Children children;
  for (const TenantObject* tenant : by_age) children[tenant->parent].push_back(tenant);
  for (const TenantObject* root : children[""]) add_tree(*root, children);
  for (const TenantObject* tenant : by_age) {
    if (!ids_.contains(tenant->name)) {
      problems_.try_emplace(tenant->name,
                            fmt::format("has a parent, {}, that is missing, faulty or under it",
                                        quote(tenant->parent)));
    }
    claim_namespaces(*tenant, children.contains(tenant->name));
  }
  if (is_open_) {
    specs_.push_back({.name = "default"});
    classes_.push_back({Class::kOnline, Class::kBatch, Class::kExperiment});
  }
  const cluster::Amount all = cluster::kOneCard * (cluster::kMostNodes * cluster::kMostCardsOnNode);
  specs_.push_back({.name = "(none)", .quotas = {{.guarantee = all}}});
}

void Roster::add_tree(const TenantObject& root, const Children& children) {
  std::vector<const TenantObject*> members;
  std::vector<cluster::TenantSpec> tree;
  // One with no name, or with that of one above it, would be its own child for ever.
  std::set<std::string_view> names{""};
  const auto add = [&](const TenantObject& tenant, std::optional<TenantId> parent) {
    if (!names.insert(tenant.name).second) return;
    if (!tenant.problem.empty()) {
      problems_[tenant.name] = tenant.problem;
      return;
    }
    members.push_back(&tenant);
    tree.push_back({tenant.name, parent, tenant.weight, tenant.quotas});
  };
  add(root, std::nullopt);
  for (size_t i = 0; i < members.size(); ++i) {
    const auto found = children.find(members[i]->name);
    if (found == children.end()) continue;
    for (const TenantObject* child : found->second) add(*child, static_cast<TenantId>(i));
  }
  std::string problem;
  if (const auto made = cluster::Tenants::make(tree, {}); !made) {
    problem = "is not in force, because " + made.error().message;
  } else if (specs_.size() + tree.size() >= cluster::kMostTenants) {
    problem = fmt::format("is beyond the limit of {} tenants", cluster::kMostTenants - 1);
  }
  const size_t first = specs_.size();
  for (size_t i = 0; i < tree.size(); ++i) {
    if (!problem.empty()) {
      problems_[tree[i].name] = problem;
      continue;
    }
    if (tree[i].parent) tree[i].parent = static_cast<TenantId>(first + index_of(*tree[i].parent));
    ids_[tree[i].name] = static_cast<TenantId>(specs_.size());
    specs_.push_back(std::move(tree[i]));
    classes_.push_back(members[i]->classes);
  }
}

void Roster::claim_namespaces(const TenantObject& tenant, bool has_children) {
  if (has_children && !tenant.namespaces.empty()) {
    problems_.try_emplace(tenant.name,
                          "has both namespaces and tenants under it; move the namespaces to one "
                          "of those");
    return;
  }
  for (const std::string& space : tenant.namespaces) {
    const std::string& owner = owners_.try_emplace(space, tenant.name).first->second;
    if (owner == tenant.name) continue;
    problems_.try_emplace(tenant.name, fmt::format("lists namespace {}, which tenant {} had first",
                                                   quote(space), quote(owner)));
  }
}

Result<TenantId> Roster::tenant_of(std::string_view space) const {
  if (is_open_) return TenantId{};
  const auto owner = owners_.find(space);
  if (owner == owners_.end()) {
    return fail(Code::kNotFound,
                "is in namespace {}, which belongs to no tenant; add it to the namespaces of a "
                "Tenant that has none under it",
                quote(space));
  }
  if (const std::optional<TenantId> id = id_of(owner->second)) return *id;
  return fail(Code::kUnavailable, "is of tenant {}, which {}", quote(owner->second),
              problem_of(owner->second));
}

Result<Class> Roster::class_for(TenantId tenant, std::optional<Class> asked) const {
  const std::vector<Class>& permitted = classes_[index_of(tenant)];
  const Class wanted = asked.value_or(Class::kBatch);
  if (std::ranges::contains(permitted, wanted)) return wanted;
  if (!asked) return permitted.front();
  const auto names = permitted | std::views::transform([](Class rank) { return to_string(rank); });
  return fail(Code::kInvalid, "has class {}, but tenant {} is permitted only {}", to_string(wanted),
              quote(specs_[index_of(tenant)].name), fmt::format("{}", fmt::join(names, " and ")));
}

std::optional<TenantId> Roster::id_of(std::string_view name) const {
  const auto found = ids_.find(name);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view Roster::problem_of(std::string_view name) const {
  const auto found = problems_.find(name);
  return found == problems_.end() ? std::string_view() : found->second;
}

}  // namespace rateio::kube
