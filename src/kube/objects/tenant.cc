#include "kube/objects/tenant.h"

#include <fmt/format.h>

#include <algorithm>

#include "cluster/fleet.h"

namespace rateio::kube {
namespace {

void read_quota(Field from, const std::string& model, TenantObject& tenant) {
  const auto amount = [&](std::string_view key) -> std::optional<cluster::Amount> {
    if (!from[key]) return std::nullopt;
    const Result<int64_t> millis = read_millis(from[key]);
    if (!millis) tenant.problem = fmt::format("has a {} that {}", key, millis.error().message);
    constexpr int64_t kMost = int64_t{1000} * cluster::kMostNodes * cluster::kMostCardsOnNode;
    return cluster::Amount{1000 * std::min(millis.value_or(0), kMost)};
  };
  cluster::Quota quota{model, amount("guarantee"), amount("limit")};
  if (quota.guarantee || quota.limit) tenant.quotas.push_back(std::move(quota));
}

}  // namespace

TenantObject read_tenant(Field tenant) {
  const Field metadata = tenant["metadata"];
  const Field spec = tenant["spec"];
  TenantObject read{metadata["name"].string(),
                    metadata["creationTimestamp"].timestamp().value_or(Duration()),
                    metadata["generation"].integer().value_or(0), spec["parent"].string(),
                    spec["namespaces"].strings()};
  for (const Field name : spec["classes"].items()) {
    if (const std::optional<Class> rank = parse_class(name.text())) read.classes.push_back(*rank);
  }
  if (read.classes.empty()) read.classes = {Class::kOnline, Class::kBatch, Class::kExperiment};
  read.weight = std::clamp<int64_t>(spec["weight"].integer().value_or(1), 1, 1'000'000);
  read_quota(spec, "", read);
  for (const Field model : spec["models"].items()) read_quota(model, model["name"].string(), read);
  return read;
}

}  // namespace rateio::kube
