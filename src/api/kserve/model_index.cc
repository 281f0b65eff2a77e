#include "api/kserve/model_index.h"

#include <algorithm>

#include "base/text.h"

namespace rateio::api::kserve {
namespace {

using Standing = config::Model::Standing;

IndexRow row_of(const engine::Catalog& catalog, ModelId id) {
  const config::Model& model = catalog.model(id);
  IndexRow row{model.name, std::to_string(model.version), "UNAVAILABLE"};
  const std::optional<Error> failure = catalog.failure(id);
  if (model.standing == Standing::kStaged) {
    row.state = "LOADING";
  } else if (model.standing == Standing::kRetired) {
    row.reason = failure ? printable(failure->message) : "unloaded";
  } else if (const Result<> ready = catalog.check_ready(id)) {
    row.state = "READY";
  } else {
    if (!failure && !model.ensemble && !model.upstream) row.state = "LOADING";
    row.reason = printable(ready.error().message);
  }
  return row;
}

}  // namespace

std::vector<IndexRow> model_index(const engine::Catalog& catalog, std::optional<TenantId> tenant,
                                  const config::Audiences& on_disk) {
  const auto may_see = [&](const std::vector<std::string>& tenants) {
    return !tenant || tenants.empty() ||
           std::ranges::contains(tenants, catalog.tenant(*tenant).name);
  };
  struct Named {
    bool is_served = false;
    bool is_shown = false;
    // Of several entries, the one that stands highest, and then the latest.
    std::map<int64_t, ModelId> versions;
  };
  std::map<std::string_view, Named> models;
  for (uint32_t id = 0; id < catalog.config().models.size(); ++id) {
    const config::Model& model = catalog.model(ModelId{id});
    if (model.is_part) continue;
    Named& named = models[model.name];
    named.is_served |= model.standing == Standing::kLive;
    if (!may_see(model.tenants)) continue;
    named.is_shown |= model.standing != Standing::kRetired;
    ModelId& best = named.versions.try_emplace(model.version, ModelId{id}).first->second;
    if (model.standing <= catalog.model(best).standing) best = ModelId{id};
  }
  // Who may see a model that is being served is not for files to say until they are reloaded.
  for (const auto& [name, tenants] : on_disk) {
    Named& named = models[name];
    named.is_shown |= !named.is_served && may_see(tenants);
  }
  std::vector<IndexRow> rows;
  for (const auto& [name, named] : models) {
    if (!named.is_shown) continue;
    if (named.versions.empty()) rows.push_back({std::string(name)});
    for (const auto& [version, id] : named.versions) rows.push_back(row_of(catalog, id));
  }
  return rows;
}

}  // namespace rateio::api::kserve
