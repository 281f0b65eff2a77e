// The config as the engine holds it. Ids are places in its lists, and requests under way hold them,
// so a reload only adds to the lists, and marks what has left as retired.
#pragma once

#include <span>

#include "config/config.h"
#include "device/device.h"
#include "engine/permits.h"

namespace rateio::engine {

struct Edition {
  // It has been through split_by_sandbox() and give_own_workers().
  config::Config config;
  Permits permits;
  std::vector<WeightsId> weights;  // By model.
};

// A reload in two moves, so that a model which fails to load is never asked for.
struct Succession {
  // It serves as before, and knows what is coming. That can be loaded, but not asked for.
  Edition staged;
  // What follows if the trials succeed, and if they do not.
  Edition committed;
  Edition abandoned;
  // By its place in the new config, each entry's id.
  std::vector<ModelId> ids;
  // The entries that were not being served.
  std::vector<ModelId> incoming;
  // For the audit log: `added tenant "ads"`. None holds a key.
  std::vector<std::string> changes;
};

// `fresh` is what a server that started now would have. An entry keeps its id, and so stays loaded,
// unless its file or a setting that shapes its load differs. Fails where only a restart will do.
Result<Succession> succeed(const Edition& current, const Edition& fresh,
                           std::span<const device::Device> devices);

}  // namespace rateio::engine
