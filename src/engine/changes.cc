#include "engine/changes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "config/billing.h"
#include "config/canary.h"
#include "config/encoder.h"
#include "config/tls.h"
#include "config/tracing.h"
#include "config/triton/options.h"
#include "config/upstream.h"
#include "engine/catalog.h"

namespace rateio::engine {
namespace {

// Collects the names of the keys that differ.
template <typename Settings>
struct Differences {
  const Settings& before;
  const Settings& after;
  std::vector<std::string_view> keys;

  Differences& of(std::string_view key, const auto& value) {
    if (!are_equal(std::invoke(value, before), std::invoke(value, after))) keys.push_back(key);
    return *this;
  }

  static bool are_equal(const auto& a, const auto& b) { return a == b; }
  template <typename T>
  static bool are_equal(const std::shared_ptr<T>& a, const std::shared_ptr<T>& b) {
    return a && b ? *a == *b : a == b;
  }
};

std::vector<std::string_view> differences(const config::Tenant& before,
                                          const config::Tenant& after) {
  using config::Quota;
  using config::Tenant;
  const auto quota = [](auto limit) {
    return [limit](const Tenant& own) { return own.quota.*limit; };
  };
  return Differences<Tenant>{before, after}
      .of("keys", &Tenant::keys)
      .of("anonymous", &Tenant::anonymous)
      .of("share", &Tenant::share)
      .of("class", &Tenant::highest_class)
      .of("isolation", [](const Tenant& own) { return std::pair(own.dedicated, own.sandboxed); })
      .of("devices", &Tenant::devices)
      .of("quota.requests_per_second", quota(&Quota::requests_per_second))
      .of("quota.burst", quota(&Quota::burst))
      .of("quota.device_time", quota(&Quota::device_time))
      .of("quota.queued_size", quota(&Quota::queued_size))
      .of("quota.memory", quota(&Quota::memory))
      .of("quota.tokens_per_minute", quota(&Quota::tokens_per_minute))
      .of("quota.monthly_budget", quota(&Quota::monthly_budget))
      .of("quota.over_budget", quota(&Quota::refuses_over_budget))
      .keys;
}

std::vector<std::string_view> differences(const config::Model& before, const config::Model& after) {
  using config::Model;
  return Differences<Model>{before, after}
      .of("path", &Model::source)
      .of("its file", &Model::stamp)
      .of("config.pbtxt", [](const Model& own) { return own.triton ? own.triton->message : ""; })
      .of("its labels or warm-up data", [](const Model& own) { return options_of(own).stamp; })
      .of("tenants", &Model::tenants)
      .of("devices", &Model::devices)
      .of("class", &Model::highest_class)
      .of("slo", &Model::slo)
      .of("timeout", &Model::timeout)
      .of("overload", &Model::overload)
      .of("interruptible", &Model::interruptible)
      .of("max_batch", &Model::max_batch)
      .of("max_queue", &Model::max_queue)
      .of("load", &Model::load)
      .of("unload_after", &Model::unload_after)
      .of("pad", &Model::padding)
      .of("its language settings", &Model::language)
      .of("upstream", &Model::upstream)
      .of("how it takes text", &Model::encoder)
      .of("canary", &Model::canary)
      .keys;
}

// One entry for each version that is served, with the tenants of all its entries.
std::map<std::string, config::Model> models_of(const config::Config& config) {
  std::map<std::string, config::Model> models;
  for (const config::Model& model : config.models) {
    if (model.standing != config::Model::Standing::kLive || model.is_part) continue;
    const auto [entry, is_new] = models.try_emplace(describe(model), model);
    std::vector<std::string>& tenants = entry->second.tenants;
    if (!is_new) tenants.insert(tenants.end(), model.tenants.begin(), model.tenants.end());
  }
  for (auto& [name, model] : models) std::ranges::sort(model.tenants);
  return models;
}

std::map<std::string, config::Tenant> tenants_of(const config::Config& config) {
  std::map<std::string, config::Tenant> tenants;
  for (const config::Tenant& tenant : config.tenants) {
    if (!tenant.is_retired) tenants.emplace("tenant " + quote(tenant.name), tenant);
  }
  return tenants;
}

void compare(const auto& before, const auto& after, std::vector<std::string>& lines) {
  for (const auto& [name, settings] : before) {
    if (!after.contains(name)) lines.push_back("removed " + name);
  }
  for (const auto& [name, settings] : after) {
    const auto found = before.find(name);
    if (found == before.end()) {
      lines.push_back("added " + name);
    } else if (const auto keys = differences(found->second, settings); !keys.empty()) {
      lines.push_back(fmt::format("changed {}: {}", name, fmt::join(keys, ", ")));
    }
  }
}

std::vector<config::Device> without_prices(const config::Config& config) {
  std::vector<config::Device> devices = config.devices;
  for (config::Device& device : devices) device.price_per_hour.reset();
  return devices;
}

}  // namespace

Result<> check_needs_no_restart(const config::Config& before, const config::Config& after) {
  using config::Config;
  const auto sandbox_of = [](const Config& own) {
    const config::Sandboxes& all = own.sandboxes;
    return std::tuple(all.mps, all.strict, all.hang_limit, all.run_limit, all.overhead);
  };
  const std::vector<std::string_view> keys =
      Differences<Config>{before, after}
          .of("listen", &Config::listen)
          .of("limits", &Config::limits)
          .of("state", &Config::state)
          .of("devices (other than a price)", without_prices)
          .of("parked_memory", &Config::parked_memory)
          .of("loading.cache_size", [](const Config& own) { return own.graph_cache.size; })
          .of("sandbox", sandbox_of)
          .keys;
  if (keys.empty()) return {};
  return fail(Code::kInvalid, "a change to {} needs a restart",
              fmt::to_string(fmt::join(keys, ", ")));
}

std::vector<std::string> list_contents(const config::Config& config) {
  std::vector<std::string> lines;
  for (const auto& [name, tenant] : tenants_of(config)) lines.push_back(name);
  for (const auto& [name, model] : models_of(config)) lines.push_back(name);
  return lines;
}

std::vector<std::string> list_changes(const config::Config& before, const config::Config& after) {
  using config::Config;
  std::vector<std::string> lines;
  const auto old_tenants = tenants_of(before);
  const auto tenants = tenants_of(after);
  compare(old_tenants, tenants, lines);
  auto old_models = models_of(before);
  const auto models = models_of(after);
  // Beside a sandbox, a model for everyone has them all listed. It does not change when they do.
  const auto is_boxed = [](const auto& tenant) { return tenant.second.sandboxed; };
  if (std::ranges::any_of(old_tenants, is_boxed) || std::ranges::any_of(tenants, is_boxed)) {
    const auto is_for_all = [](const config::Model& model, const auto& everyone) {
      return model.tenants.empty() || model.tenants.size() == everyone.size();
    };
    for (auto& [name, old] : old_models) {
      const auto found = models.find(name);
      if (found != models.end() && is_for_all(old, old_tenants) &&
          is_for_all(found->second, tenants)) {
        old.tenants = found->second.tenants;
      }
    }
  }
  compare(old_models, models, lines);
  const std::vector<std::string_view> keys =
      Differences<Config>{before, after}
          .of("admin_keys", &Config::admin_keys)
          .of("metrics_keys", &Config::metrics_keys)
          .of("gateway_keys", &Config::gateway_keys)
          .of("a device's price_per_hour", &Config::devices)
          .of("billing", &Config::billing)
          .of("floor", &Config::floor)
          .of("loading",
              [](const Config& own) { return std::pair(own.load_timeout, own.max_wait); })
          .of("tls", &Config::tls)
          .of("tracing", &Config::tracing)
          .of("log_format", &Config::logs_json)
          .keys;
  for (const std::string_view key : keys) lines.push_back(fmt::format("changed {}", key));
  return lines;
}

}  // namespace rateio::engine
