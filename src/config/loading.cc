#include "config/loading.h"

#include <algorithm>

#include "base/text.h"

namespace rateio::config {
namespace {

// A pool with more models than this loads them on demand, unless it is told otherwise.
constexpr size_t kMostPreloadedByDefault = 32;

Result<Model::Load> read_load(const Setting& setting) {
  const std::string_view word = RATEIO_TRY(setting.choice({"on_demand", "preload", "pinned"}));
  if (word == "on_demand") return Model::Load::kOnDemand;
  return word == "preload" ? Model::Load::kPreload : Model::Load::kPinned;
}

Result<Duration> read_idle_time(const Setting& setting) {
  return equal_ignoring_case(setting.node().text, "never") ? kLongestDuration : setting.duration();
}

}  // namespace

Result<> read_residency(const Section& keys, Model& model) {
  if (const Setting* load = keys["load"]) model.load = RATEIO_TRY(read_load(*load));
  if (const Setting* idle = keys["unload_after"]) {
    if (model.load == Model::Load::kPinned) {
      return idle->refuse(R"(a pinned model is never unloaded; write "load: preload" instead)");
    }
    model.unload_after = RATEIO_TRY(read_idle_time(*idle));
  }
  return {};
}

Result<> read_loading(const Setting* section, Config& config) {
  Model::Load load = config.models.size() <= kMostPreloadedByDefault ? Model::Load::kPreload
                                                                     : Model::Load::kOnDemand;
  std::optional<Duration> unload_after;
  if (section != nullptr) {
    const Section keys = RATEIO_TRY(
        section->section({"default", "unload_after", "timeout", "max_wait", "cache_size"}));
    if (const Setting* word = keys["default"]) load = RATEIO_TRY(read_load(*word));
    if (const Setting* idle = keys["unload_after"])
      unload_after = RATEIO_TRY(read_idle_time(*idle));
    if (const Setting* time = keys["timeout"]) config.load_timeout = RATEIO_TRY(time->duration());
    if (const Setting* time = keys["max_wait"]) config.max_wait = RATEIO_TRY(time->duration());
    if (const Setting* size = keys["cache_size"]) {
      config.graph_cache.size = RATEIO_TRY(size->size());
      if (config.graph_cache.size != Bytes{}) RATEIO_TRY(size->size_limit(kMemoryBound));
    }
  }
  for (Model& model : config.models) {
    if (model.load == Model::Load::kDefault) {
      // Its own idle time says that it is not to be pinned.
      model.load = model.unload_after ? std::min(load, Model::Load::kPreload) : load;
    }
    if (!model.unload_after && model.load != Model::Load::kPinned) {
      model.unload_after = unload_after;
    }
  }
  return {};
}

}  // namespace rateio::config
