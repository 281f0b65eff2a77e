#include "engine/fit.h"

#include <algorithm>
#include <map>
#include <set>

#include "engine/entries.h"
#include "engine/outcomes.h"

namespace rateio::engine {
namespace {

// The pool keeps a 64th of a budget for runs. The rest of this is for an estimate that falls short.
constexpr uint64_t kHeadroomOneIn = 40;

void take_from(std::vector<Bytes>& budgets, std::span<const pool::Footprint::Wing> wings) {
  for (const pool::Footprint::Wing& wing : wings) {
    Bytes& budget = budgets[index_of(wing.device)];
    budget = budget - std::min(budget, wing.bytes);
  }
}

}  // namespace

std::vector<backend::llama::Site> sites_for(DeviceId device,
                                            std::span<const device::Device> devices,
                                            const Space& space) {
  const auto site = [&](DeviceId id) {
    const device::Device& found = devices[index_of(id)];
    const Bytes room = space.room.empty() ? found.budget : space.room[index_of(id)];
    const Bytes headroom{std::min(found.budget.count / kHeadroomOneIn, room.count)};
    return backend::llama::Site{id, found.cuda_index.has_value(), room - headroom};
  };
  std::vector sites{site(device)};
  if (!sites.front().is_card || std::ranges::contains(space.wings, device)) return sites;
  for (const DeviceId wing : space.wings) sites.push_back(site(wing));
  return sites;
}

bool is_pinned(const config::Config& config, const Permits& permits, size_t entry) {
  return config.models[entry].load == config::Model::Load::kPinned || !permits.wings[entry].empty();
}

std::vector<std::optional<std::string>> find_misfits(const config::Config& config,
                                                     std::span<const device::Device> devices,
                                                     const Permits& permits,
                                                     std::span<const pool::Footprint> sizes) {
  // What pinned models leave.
  std::vector<Bytes> budgets;
  for (const device::Device& device : devices) budgets.push_back(device.budget);
  std::map<std::string_view, Bytes> quotas;
  std::vector<std::string> everyone;
  for (const config::Tenant& tenant : config.tenants) {
    quotas[tenant.name] = tenant.quota.memory.value_or(pool::kUnlimited);
    everyone.push_back(tenant.name);
  }
  const std::vector<WeightsId> ids = identify_weights(config, devices);
  std::set<WeightsId> pinned;
  std::vector<std::optional<std::string>> misfits(sizes.size());
  for (const bool pins : {true, false}) {
    for (size_t id = 0; id < sizes.size(); ++id) {
      const config::Model& model = config.models[id];
      if (pins != is_pinned(config, permits, id) || pinned.contains(ids[id])) continue;
      const std::vector<std::string>& users = model.tenants.empty() ? everyone : model.tenants;
      const DeviceId device = std::ranges::max(
          permits.models[id], {}, [&](DeviceId each) { return budgets[index_of(each)]; });
      // One tenant that can afford it is enough.
      const std::string& tenant = *std::ranges::max_element(
          users, {}, [&](const std::string& name) { return quotas[name]; });
      const Bytes weights = sizes[id].weights;
      Bytes& budget = budgets[index_of(device)];
      const bool is_charged = !pins || users.size() == 1;
      using enum pool::Shortage::Limit;
      if (weights > budget) {
        misfits[id] = why_too_large({kBudget, device, weights, budget}, devices, tenant);
      } else if (is_charged && sizes[id].charged() > quotas[tenant]) {
        misfits[id] =
            why_too_large({kQuota, device, sizes[id].charged(), quotas[tenant]}, devices, tenant);
      } else if (pins) {
        pinned.insert(ids[id]);
        budget = budget - weights;
        take_from(budgets, sizes[id].wings);
        if (is_charged) quotas[tenant] = quotas[tenant] - sizes[id].charged();
      }
    }
  }
  return misfits;
}

}  // namespace rateio::engine
