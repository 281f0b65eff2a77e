#include "engine/permits.h"

#include <algorithm>
#include <bitset>
#include <map>

#include "base/text.h"
#include "config/devices.h"
#include "config/names.h"
#include "engine/triton/migration.h"

namespace rateio::engine {
namespace {

using DeviceSet = std::bitset<config::kMostDevices>;

class Allotment {
 public:
  Allotment(const config::Config& config, const std::vector<device::Device>& devices)
      : config_(config), devices_(devices) {
    for (const device::Device& device : devices) {
      all_.set(names_.size());
      cards_.set(names_.size(), device.cuda_index.has_value());
      names_.emplace_back(device.name);
    }
    for (size_t id = 0; id < config.tenants.size(); ++id) tenant_ids_[config.tenants[id].name] = id;
  }

  Result<Permits> decide() {
    RATEIO_TRY(resolve_names());
    RATEIO_TRY(dedicate_listed_devices());
    RATEIO_TRY(dedicate_free_devices());
    RATEIO_TRY(share_the_rest());
    Permits permits;
    for (const DeviceSet& devices : tenants_) permits.tenants.push_back(ids_of(devices));
    permits.wings.resize(models_.size());
    for (size_t model = 0; model < models_.size(); ++model) {
      permits.models.push_back(ids_of(RATEIO_TRY(devices_in_use(model))));
      if (!is_sharded(model)) continue;
      std::vector<DeviceId>& wings = permits.wings[model];
      for (const std::string& name : config_.models[model].devices) {
        wings.push_back(
            DeviceId{static_cast<uint32_t>(std::ranges::find(names_, name) - names_.begin())});
      }
      permits.models.back() = {wings.front()};
      wings.erase(wings.begin());
    }
    return permits;
  }

 private:
  Result<DeviceSet> resolve(std::string_view kind, std::string_view owner,
                            const std::vector<std::string>& listed) const {
    DeviceSet devices;
    for (const std::string& name : listed) {
      const auto found = std::ranges::find(names_, name);
      if (found == names_.end()) {
        return fail(
            Code::kInvalid, "{} {} lists the unknown device {}; the devices are {}{}", kind,
            quote(owner), quote(name), describe(all_),
            name.contains(',') ? "; a list is written [a, b]" : config::suggestion(name, names_));
      }
      devices.set(found - names_.begin());
    }
    return devices;
  }

  Result<> resolve_names() {
    for (const config::Tenant& tenant : config_.tenants) {
      tenants_.push_back(RATEIO_TRY(resolve("tenant", tenant.name, tenant.devices)));
    }
    for (const config::Model& model : config_.models) {
      const DeviceSet listed = RATEIO_TRY(resolve("model", model.name, model.devices));
      models_.push_back(listed.any() ? listed : all_);
    }
    return {};
  }

  Result<> dedicate_listed_devices() {
    for (size_t owner = 0; owner < tenants_.size(); ++owner) {
      if (!config_.tenants[owner].dedicated) continue;
      dedicated_ |= tenants_[owner];
      for (size_t other = 0; other < tenants_.size(); ++other) {
        const DeviceSet both = tenants_[owner] & tenants_[other];
        if (other == owner || both.none()) continue;
        if (config_.tenants[other].dedicated) {
          return fail(Code::kInvalid,
                      "tenants {} and {} are both dedicated, and both list {}; give each devices "
                      "of its own",
                      name_of(owner), name_of(other), describe(both));
        }
        return fail(Code::kInvalid,
                    "tenant {} lists {}, which tenant {} has to itself (isolation: dedicated); "
                    "remove it from the devices of one of them",
                    name_of(other), describe(both), name_of(owner));
      }
    }
    return {};
  }

  Result<> dedicate_free_devices() {
    DeviceSet free = all_;
    for (const DeviceSet& listed : tenants_) free &= ~listed;
    for (size_t owner = 0; owner < tenants_.size(); ++owner) {
      if (!config_.tenants[owner].dedicated || tenants_[owner].any()) continue;
      if (free.none()) {
        return fail(Code::kInvalid,
                    "tenant {} is dedicated, but other tenants have or list every device ({}); add "
                    "one under \"devices\", or let it share",
                    name_of(owner), describe(all_));
      }
      const DeviceSet suitable = free & suited_to_models(owner);
      const size_t device = index_of(ids_of(suitable.any() ? suitable : free).back());
      tenants_[owner].set(device);
      dedicated_.set(device);
      free.reset(device);
    }
    return {};
  }

  // The devices that all of a tenant's models may use, and that no other model depends on.
  DeviceSet suited_to_models(size_t tenant) const {
    DeviceSet suited = all_;
    for (size_t model = 0; model < models_.size(); ++model) {
      const std::vector<std::string>& users = config_.models[model].tenants;
      if (users.empty() || std::ranges::contains(users, config_.tenants[tenant].name)) {
        suited &= models_[model];
      } else if (is_sharded(model) || (models_[model] & ~dedicated_).count() == 1) {
        suited &= ~models_[model];
      }
    }
    return suited;
  }

  Result<> share_the_rest() {
    for (size_t tenant = 0; tenant < tenants_.size(); ++tenant) {
      if (tenants_[tenant].none()) tenants_[tenant] = all_ & ~dedicated_;
      if (tenants_[tenant].any()) continue;
      return fail(
          Code::kInvalid,
          "no device is left for tenant {}, since dedicated tenants have them all ({}); add "
          "one under \"devices\" (each set of cores can be one), or let a tenant share",
          name_of(tenant), describe(all_));
    }
    return {};
  }

  bool is_sharded(size_t model) const {
    const config::Model& settings = config_.models[model];
    return settings.language && settings.devices.size() > 1 && (models_[model] & ~cards_).none();
  }

  Result<DeviceSet> devices_in_use(size_t model) const {
    const config::Model& settings = config_.models[model];
    const bool everyone = settings.tenants.empty();
    // By its instance groups, which never leave a tenant without a device.
    DeviceSet preferred;
    for (size_t id = 0; settings.devices.empty() && id < devices_.size(); ++id) {
      preferred[id] = is_preferred(config::options_of(settings).preference, devices_[id]);
    }
    // Python runs on cores, so it would only keep a card's lane from others.
    if (settings.python && !config::options_of(settings).preference.cards) preferred &= ~cards_;
    DeviceSet used;
    for (size_t i = 0; i < (everyone ? tenants_.size() : settings.tenants.size()); ++i) {
      const size_t tenant = everyone ? i : tenant_ids_.at(settings.tenants[i]);
      const DeviceSet both = models_[model] & tenants_[tenant];
      if (is_sharded(model) && both != models_[model]) {
        return fail(Code::kInvalid,
                    "tenant {} may use model {}, which is sharded over {}, but the tenant may not "
                    "run on {}; give it all of them, or leave it out of the model's \"tenants\"",
                    name_of(tenant), quote(settings.name), describe(models_[model]),
                    describe(models_[model] & ~both));
      }
      if (both.none()) {
        return fail(Code::kInvalid,
                    "tenant {} may use model {}, but the tenant runs only on {} and the model only "
                    "on {}; give them a device in common, or leave the tenant out of the model's "
                    "\"tenants\"",
                    name_of(tenant), quote(settings.name), describe(tenants_[tenant]),
                    describe(models_[model]));
      }
      used |= (both & preferred).any() ? both & preferred : both;
    }
    return used;
  }

  std::vector<DeviceId> ids_of(const DeviceSet& devices) const {
    std::vector<DeviceId> ids;
    for (uint32_t id = 0; id < names_.size(); ++id) {
      if (devices[id]) ids.push_back(DeviceId{id});
    }
    return ids;
  }

  std::string describe(const DeviceSet& devices) const {
    std::string text;
    for (const DeviceId id : ids_of(devices)) {
      text += (text.empty() ? "" : ", ") + quote(names_[index_of(id)]);
    }
    return text;
  }

  std::string name_of(size_t tenant) const { return quote(config_.tenants[tenant].name); }

  const config::Config& config_;
  const std::vector<device::Device>& devices_;
  std::vector<std::string_view> names_;
  std::map<std::string_view, size_t> tenant_ids_;
  DeviceSet all_;
  DeviceSet cards_;
  DeviceSet dedicated_;
  // A tenant's set is empty from when it is known to list none until it is given some.
  std::vector<DeviceSet> tenants_;
  std::vector<DeviceSet> models_;
};

}  // namespace

Result<Permits> permit_devices(const config::Config& config,
                               const std::vector<device::Device>& devices) {
  if (devices.size() > config::kMostDevices) {
    return fail(Code::kInvalid, "there are {} devices, and the limit is {}; list some of them",
                devices.size(), config::kMostDevices);
  }
  return Allotment(config, devices).decide();
}

}  // namespace rateio::engine
