#include "engine/settings.h"
#include "engine/entries.h"

#include <algorithm>
#include <map>

#include "config/triton/options.h"

namespace rateio::engine {
namespace {

// Those beyond it count as equal to it.
constexpr uint64_t kLowestPriority = 32;

// Outlasts the requests that were routed to it just before.
constexpr Duration kStayOfTheDormant = std::chrono::seconds(1);

pool::ModelSettings::Load load_of(const config::Model& model) {
  using enum pool::ModelSettings::Load;
  if (is_sound_ensemble(model)) return kOnDemand;
  if (model.load == config::Model::Load::kPinned) return kPinned;
  // A problem that is already known is best told at the start.
  return model.load == config::Model::Load::kOnDemand && !model.problem ? kOnDemand : kPreload;
}

void add_language(pool::ModelSettings& model, const config::Language& language,
                  const std::vector<DeviceId>& wings) {
  model.language = {.next_token = language.next_token, .wings = wings};
  model.language->threads = language.threads.value_or(model.language->threads);
  if (!wings.empty()) model.load = pool::ModelSettings::Load::kPinned;
}

void follow_standing(pool::ModelSettings& settings, const config::Model& model, bool is_dormant) {
  using enum pool::ModelSettings::Load;
  settings.is_on_trial = model.standing == config::Model::Standing::kStaged;
  settings.is_exempt = settings.is_on_trial || settings.load == kPinned;
  if (is_dormant || settings.is_on_trial) {
    settings.load = kOnDemand;
    settings.unload_after = is_dormant ? std::optional(kStayOfTheDormant) : std::nullopt;
  } else if (model.may_give_way && settings.load == kPinned) {
    settings.load = kPreload;
  } else {
    settings.is_exempt = false;
  }
}

}  // namespace

pool::Configured settings_of(const Catalog& catalog, const std::vector<device::Device>& devices) {
  const auto& [config, permits, weights] = catalog.edition();
  pool::Configured settings{.max_queued = config.limits.queued_size,
                            .tenants = {},
                            .floor = config.floor,
                            .load_timeout = config.load_timeout,
                            .max_wait = config.max_wait,
                            .parked_memory = config.parked_memory,
                            .mps = config.sandboxes.mps};
  for (const device::Device& device : devices) {
    settings.devices.push_back({static_cast<uint32_t>(device.lanes.size()),
                                device.cuda_index.has_value(), device.budget, device.total_memory,
                                device.reserve});
  }
  std::map<std::string_view, TenantId> tenant_ids;
  for (uint32_t id = 0; id < config.tenants.size(); ++id) {
    const config::Tenant& tenant = config.tenants[id];
    const config::Quota& quota = tenant.quota;
    tenant_ids.emplace(tenant.name, TenantId{id});
    settings.tenants.push_back(
        {.share = tenant.share,
         .highest_class = tenant.highest_class,
         .devices = permits.tenants[id],
         .quota = {quota.requests_per_second, std::max(1U, quota.burst), quota.device_time,
                   quota.queued_size, quota.memory, quota.tokens_per_minute},
         .is_retired = tenant.is_retired});
  }
  for (size_t id = 0; id < config.models.size(); ++id) {
    const config::Model& model = config.models[id];
    settings.models.push_back({.slo = model.slo,
                               .shed = model.overload == config::Model::Overload::kShed,
                               .max_queue = model.max_queue,
                               .highest_class = model.highest_class,
                               .interruptible = model.interruptible,
                               .devices = permits.models[id],
                               .load = load_of(model),
                               .unload_after = model.unload_after,
                               .weights = weights[id],
                               .sandbox = host_of(model),
                               .is_remote = std::holds_alternative<config::HubFile>(model.source)});
    settings.models.back().most_cores = config::options_of(model).most_cores;
    if (model.language) add_language(settings.models.back(), *model.language, permits.wings[id]);
    follow_standing(settings.models.back(), model,
                    catalog.is_dormant(ModelId{static_cast<uint32_t>(id)}));
    for (const std::string& name : model.tenants) {
      settings.models.back().tenants.push_back(tenant_ids.at(name));
    }
  }
  return settings;
}

telemetry::Names names_of(const config::Config& config,
                          const std::vector<device::Device>& devices) {
  telemetry::Names names;
  for (const auto& model : config.models) {
    // An encoder's part has no requests of its own.
    names.models.push_back({model.name, model.version,
                            model.is_part && model.encoder ? std::nullopt : model.slo,
                            model.standing != config::Model::Standing::kLive,
                            model.standing == config::Model::Standing::kRetired});
  }
  for (const auto& tenant : config.tenants) {
    names.tenants.push_back({tenant.name, tenant.is_retired});
  }
  for (const auto& device : devices) names.devices.push_back({device.name, device.lanes.size()});
  return names;
}

uint8_t rank_of_priority(uint64_t priority) {
  if (priority == 0) return 1;
  return priority == 1 ? 0 : static_cast<uint8_t>(std::min(priority, kLowestPriority));
}

}  // namespace rateio::engine
