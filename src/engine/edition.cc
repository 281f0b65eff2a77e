#include "engine/edition.h"

#include <algorithm>
#include <map>
#include <set>

#include "config/encoder.h"
#include "config/python.h"
#include "engine/changes.h"
#include "engine/entries.h"

namespace rateio::engine {
namespace {

using Standing = config::Model::Standing;

constexpr size_t kMostTenantsEver = 10'000;

// What the pool alone reads may change under a loaded model.
std::optional<config::Language> as_loaded(std::optional<config::Language> language) {
  if (language) language->next_token.reset();
  return language;
}

bool reads_text_alike(const config::Model& a, const config::Model& b) {
  return !a.is_part || !a.encoder || !b.encoder || *a.encoder == *b.encoder;
}

bool loads_alike(const config::Model& a, const config::Model& b, bool has_card) {
  const auto declared = [](const config::Model& model) {
    return model.triton ? std::string_view(model.triton->message) : std::string_view();
  };
  return a.source == b.source && a.stamp == b.stamp && a.problem == b.problem &&
         (a.python && b.python ? *a.python == *b.python : a.python == b.python) &&
         a.instances == b.instances && a.is_part == b.is_part && a.max_batch == b.max_batch &&
         a.padding == b.padding && declared(a) == declared(b) &&
         as_loaded(a.language) == as_loaded(b.language) && reads_text_alike(a, b) &&
         (!has_card || a.highest_class == b.highest_class);
}

std::set<std::string> tenants_with_language(const config::Config& config) {
  std::set<std::string> names;
  for (const config::Model& model : config.models) {
    if (model.language && model.sandbox && model.standing == Standing::kLive &&
        !sole_model_of(*model.sandbox)) {
      names.insert(config.tenants[index_of(owner_of(*model.sandbox))].name);
    }
  }
  return names;
}

void retire(config::Tenant& tenant) {
  tenant.is_retired = true;
  tenant.anonymous = false;
  tenant.keys.clear();
}

// Builds the edition that has all of the fresh one under the current one's ids.
class Merger {
 public:
  Merger(const Edition& current, const Edition& fresh, std::span<const device::Device> devices)
      : current_(current),
        fresh_(fresh),
        devices_(devices),
        has_card_(std::ranges::any_of(
            devices, [](const device::Device& device) { return device.cuda_index.has_value(); })) {}

  Result<Edition> merge(std::vector<ModelId>& ids) {
    next_ = {fresh_.config, current_.permits, current_.weights};
    next_.config.tenants = current_.config.tenants;
    next_.config.models = current_.config.models;
    RATEIO_TRY(merge_tenants());
    for (uint32_t id = 0; id < next_.config.models.size(); ++id) {
      config::Model& model = next_.config.models[id];
      model.standing = Standing::kRetired;
      known_[{model.name, model.version}].push_back(id);
    }
    for (size_t place = 0; place < fresh_.config.models.size(); ++place) ids.push_back(add(place));
    if (next_.config.models.size() > kMostEntries) {
      return fail(Code::kTooLarge,
                  "with those it has had, the server would know more than the "
                  "limit of {} model entries; restart it",
                  kMostEntries);
    }
    // An old entry's path may lead to another file by now, so it is not looked at anew.
    const std::vector<WeightsId> weights = identify_weights(next_.config, devices_);
    for (size_t id = next_.weights.size(); id < weights.size(); ++id) {
      const size_t first = index_of(weights[id]);
      next_.weights.push_back(first < id ? next_.weights[first] : weights[id]);
    }
    return std::move(next_);
  }

 private:
  Result<> merge_tenants() {
    std::vector<config::Tenant>& tenants = next_.config.tenants;
    std::map<std::string, size_t> ids;
    for (size_t id = 0; id < tenants.size(); ++id) {
      ids[tenants[id].name] = id;
      retire(tenants[id]);
    }
    const std::set<std::string> spoke = tenants_with_language(current_.config);
    const std::set<std::string> speak = tenants_with_language(fresh_.config);
    for (size_t place = 0; place < fresh_.config.tenants.size(); ++place) {
      config::Tenant tenant = fresh_.config.tenants[place];
      const std::vector<DeviceId>& devices = fresh_.permits.tenants[place];
      const size_t id = ids.try_emplace(tenant.name, tenants.size()).first->second;
      if (id == tenants.size()) {
        tenants.emplace_back();
        next_.permits.tenants.emplace_back();
      } else {
        // A process is confined once, so other terms need another.
        const config::Tenant& before = tenants[id];
        const bool has_same_terms = before.sandboxed &&
                                    before.quota.memory == tenant.quota.memory &&
                                    next_.permits.tenants[id] == devices &&
                                    (spoke.contains(tenant.name) || !speak.contains(tenant.name));
        tenant.sandbox_generation = before.sandbox_generation;
        tenant.sandboxes_tried = before.sandboxes_tried;
        if (tenant.sandboxed && !has_same_terms)
          tenant.sandbox_generation = ++tenant.sandboxes_tried;
      }
      if (id >= kMostTenantsEver || tenant.sandbox_generation >= kMostSandboxGenerations) {
        return fail(Code::kTooLarge,
                    "the server has had the limit of {} tenants, or of {} "
                    "sandboxes for one; restart it",
                    kMostTenantsEver, kMostSandboxGenerations);
      }
      sandboxes_.push_back(
          sandbox_of(TenantId{static_cast<uint32_t>(id)}, tenant.sandbox_generation));
      tenants[id] = std::move(tenant);
      next_.permits.tenants[id] = devices;
    }
    return {};
  }

  ModelId add(size_t place) {
    config::Model model = fresh_.config.models[place];
    const bool has_own_worker = model.sandbox && sole_model_of(*model.sandbox);
    if (model.sandbox && !has_own_worker) {
      model.sandbox = sandboxes_[index_of(owner_of(*model.sandbox))];
    }
    const std::vector<DeviceId>& devices = fresh_.permits.models[place];
    const std::vector<DeviceId>& wings = fresh_.permits.wings[place];
    const auto is_the_same = [&](uint32_t id) {
      const config::Model& before = current_.config.models[id];
      const bool has_same_worker = has_own_worker ? before.sandbox == worker_of(ModelId{id}) &&
                                                        current_.permits.models[id] == devices
                                                  : before.sandbox == model.sandbox;
      return has_same_worker && current_.permits.wings[id] == wings &&
             loads_alike(before, model, has_card_);
    };
    const std::vector<uint32_t>& namesakes = known_[{model.name, model.version}];
    auto id = static_cast<uint32_t>(next_.config.models.size());
    if (const auto found = std::ranges::find_if(namesakes, is_the_same); found != namesakes.end()) {
      id = *found;
    } else {
      next_.config.models.emplace_back();
      next_.permits.models.emplace_back();
      next_.permits.wings.push_back(wings);
    }
    if (has_own_worker) model.sandbox = worker_of(ModelId{id});
    next_.config.models[id] = std::move(model);
    next_.permits.models[id] = devices;
    return ModelId{id};
  }

  const Edition& current_;
  const Edition& fresh_;
  const std::span<const device::Device> devices_;
  const bool has_card_;
  Edition next_;
  // By a tenant's place in the fresh config.
  std::vector<SandboxId> sandboxes_;
  std::map<std::pair<std::string, int64_t>, std::vector<uint32_t>> known_;
};

// The current edition, with every id of the next one.
Edition with_room_for(Edition edition, const Edition& next) {
  for (size_t id = edition.config.tenants.size(); id < next.config.tenants.size(); ++id) {
    retire(edition.config.tenants.emplace_back(next.config.tenants[id]));
    edition.permits.tenants.push_back(next.permits.tenants[id]);
  }
  for (size_t id = edition.config.models.size(); id < next.config.models.size(); ++id) {
    edition.config.models.emplace_back(next.config.models[id]).standing = Standing::kRetired;
    edition.permits.models.push_back(next.permits.models[id]);
    edition.permits.wings.push_back(next.permits.wings[id]);
  }
  edition.weights = next.weights;
  return edition;
}

Edition stage(Edition staged, const Edition& next, std::span<const ModelId> incoming) {
  for (size_t id = 0; id < staged.config.models.size(); ++id) {
    staged.config.models[id].may_give_way = next.config.models[id].standing == Standing::kRetired;
  }
  for (const ModelId id : incoming) {
    staged.config.models[index_of(id)] = next.config.models[index_of(id)];
    staged.config.models[index_of(id)].standing = Standing::kStaged;
    staged.permits.models[index_of(id)] = next.permits.models[index_of(id)];
  }
  return staged;
}

}  // namespace

Result<Succession> succeed(const Edition& current, const Edition& fresh,
                           std::span<const device::Device> devices) {
  RATEIO_TRY(check_needs_no_restart(current.config, fresh.config));
  Succession made;
  made.committed = RATEIO_TRY(Merger(current, fresh, devices).merge(made.ids));
  made.abandoned = with_room_for(current, made.committed);
  for (const ModelId id : made.ids) {
    if (made.abandoned.config.models[index_of(id)].standing != Standing::kLive) {
      made.incoming.push_back(id);
    }
  }
  // A sandbox that was tried and given up keeps its id, which no other terms may get.
  for (size_t id = 0; id < current.config.tenants.size(); ++id) {
    const config::Tenant& tried = made.committed.config.tenants[id];
    made.abandoned.config.tenants[id].sandboxes_tried = tried.sandboxes_tried;
  }
  made.staged = stage(made.abandoned, made.committed, made.incoming);
  made.changes = list_changes(current.config, made.committed.config);
  return made;
}

}  // namespace rateio::engine
