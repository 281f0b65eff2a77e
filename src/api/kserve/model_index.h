#pragma once

#include "config/control.h"
#include "engine/catalog.h"

namespace rateio::api::kserve {

// A model that has never been loaded has only its name.
struct IndexRow {
  std::string name;
  std::string version;
  std::string state;
  std::string reason;
};

// The versions that `tenant` may see, or with none all of them, by name and then by version.
// `on_disk` adds the models that could be loaded.
std::vector<IndexRow> model_index(const engine::Catalog& catalog, std::optional<TenantId> tenant,
                                  const config::Audiences& on_disk);

}  // namespace rateio::api::kserve
