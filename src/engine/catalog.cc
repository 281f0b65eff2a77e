#include "engine/catalog.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/text.h"

namespace rateio::engine {
namespace {

uint64_t prefix_of(const Sha256& digest) {
  return load_element<uint64_t>({reinterpret_cast<const char*>(digest.data()), digest.size()}, 0);
}

}  // namespace

Catalog::Catalog(config::Config config)
    : config_(std::move(config)), entries_(config_.models.size()) {
  std::map<std::string_view, uint32_t> tenant_ids;
  for (uint32_t id = 0; id < config_.tenants.size(); ++id) {
    const config::Tenant& tenant = config_.tenants[id];
    tenant_ids.emplace(tenant.name, id);
    if (tenant.anonymous) anonymous_ = TenantId{id};
    for (const Sha256& key : tenant.keys)
      keys_.emplace(prefix_of(key), std::pair(key, TenantId{id}));
  }
  for (uint32_t id = 0; id < config_.models.size(); ++id) {
    const config::Model& model = config_.models[id];
    by_name_[model.name].push_back(ModelId{id});
    entries_[id].visible.assign(config_.tenants.size(), model.tenants.empty());
    for (const std::string& name : model.tenants) entries_[id].visible[tenant_ids.at(name)] = true;
    set_failure(ModelId{id}, model.problem);
  }
}

Result<TenantId> Catalog::authenticate(std::optional<std::string_view> key) const {
  if (!key || config_.open) {
    if (anonymous_) return *anonymous_;
    return fail(Code::kUnauthenticated,
                "this server needs a key: send \"Authorization: Bearer KEY\"");
  }
  // Only digests are looked up and compared, so the time taken says nothing about any key's bytes.
  const Sha256 digest = sha256(*key);
  for (auto [entry, end] = keys_.equal_range(prefix_of(digest)); entry != end; ++entry) {
    if (equal_in_constant_time(entry->second.first, digest)) return entry->second.second;
  }
  return fail(Code::kUnauthenticated, "the key is not valid: send \"Authorization: Bearer KEY\"");
}

Result<ModelId> Catalog::find(TenantId tenant, std::string_view name,
                              std::string_view version) const {
  const auto found = by_name_.find(name);
  const std::span ids = found != by_name_.end() ? found->second : std::span<const ModelId>();
  auto visible = ids | std::views::filter([&](ModelId id) {
                   return entries_[index_of(id)].visible[index_of(tenant)];
                 });
  if (visible.empty()) return fail(Code::kNotFound, "unknown model {}", quote(name));
  if (version.empty()) return visible.back();
  std::string served;
  for (const ModelId id : visible) {
    const std::string number = std::to_string(model(id).version);
    if (number == version) return id;
    served += (served.empty() ? "" : ", ") + number;
  }
  return fail(Code::kNotFound, "model {} has no version {} in service; it has {}", quote(name),
              quote(version), served);
}

std::vector<ModelId> Catalog::versions(TenantId tenant, std::string_view name) const {
  std::vector<ModelId> ids;
  const auto [first, last] =
      name.empty() ? std::pair(by_name_.begin(), by_name_.end()) : by_name_.equal_range(name);
  for (auto named = first; named != last; ++named) {
    for (const ModelId id : named->second) {
      if (entries_[index_of(id)].visible[index_of(tenant)]) ids.push_back(id);
    }
  }
  return ids;
}

void Catalog::publish(ModelId id, ServedModel served) {
  entries_[index_of(id)].description = std::make_shared<const ServedModel>(std::move(served));
}

std::optional<Error> Catalog::failure(ModelId id) const {
  const auto reason = entries_[index_of(id)].failure.load();
  if (!reason) return std::nullopt;
  return fail(Code::kUnavailable, "{} cannot be served: {}", describe(model(id)), *reason).error();
}

void Catalog::set_failure(ModelId id, std::optional<std::string> reason) {
  entries_[index_of(id)].failure =
      reason ? std::make_shared<const std::string>(std::move(*reason)) : nullptr;
}

Result<> Catalog::check_ready(ModelId id) const {
  if (std::optional<Error> error = failure(id)) return std::unexpected(std::move(*error));
  if (is_starting_ && model(id).load != config::Model::Load::kOnDemand && !description(id)) {
    return fail(Code::kUnavailable, "{} is still loading", describe(model(id)));
  }
  return {};
}

std::string describe(const config::Model& model) {
  if (model.version == 1) return "model " + quote(model.name);
  return fmt::format("model {} version {}", quote(model.name), model.version);
}

}  // namespace rateio::engine
