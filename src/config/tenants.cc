#include "config/tenants.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "base/text.h"
#include "config/key.h"
#include "config/sharing.h"

namespace rateio::config {
namespace {

constexpr size_t kMostTenants = 1000;
constexpr size_t kMostKeys = 100;
constexpr double kSmallestShare = 0.001;
constexpr double kLargestShare = 1'000'000;

Result<Sha256> parse_digest(std::string_view hex) {
  Sha256 digest{};
  bool valid = hex.size() == 2 * digest.size();
  for (size_t i = 0; valid && i < digest.size(); ++i) {
    const std::string_view pair = hex.substr(2 * i, 2);
    valid = std::from_chars(pair.begin(), pair.end(), digest[i], 16).ptr == pair.end();
  }
  if (!valid) return fail(Code::kInvalid, "sha256: must be followed by 64 hexadecimal digits");
  if (digest == sha256("") || digest == sha256("\n")) {
    return fail(Code::kInvalid, "this sha256: is the digest of an empty key");
  }
  return digest;
}

Result<Sha256> read_key(const KeySource& source, const std::filesystem::path& folder) {
  if (source.scheme == "sha256") return parse_digest(source.argument);
  return sha256(RATEIO_TRY(read_secret(source, folder)));
}

Result<> read_sharing(const Section& keys, Tenant& tenant) {
  if (const Setting* share = keys["share"]) {
    tenant.share = RATEIO_TRY(share->number(kSmallestShare, kLargestShare));
  }
  if (const Setting* rank = keys["class"]) tenant.highest_class = RATEIO_TRY(read_class(*rank));
  if (const Setting* isolation = keys["isolation"]) {
    const auto kind = RATEIO_TRY(isolation->choice({"shared", "sandboxed", "dedicated"}));
    tenant.dedicated = kind == "dedicated";
    tenant.sandboxed = kind == "sandboxed";
  }
  if (const Setting* list = keys["devices"]) tenant.devices = RATEIO_TRY(read_device_names(*list));
  if (const Setting* quota = keys["quota"]) tenant.quota = RATEIO_TRY(read_quota(*quota));
  return {};
}

// `owners` has the tenant of every key so far.
Result<std::vector<Sha256>> read_keys(const Setting& list, const std::string& tenant,
                                      std::map<Sha256, std::string>& owners) {
  const std::vector<Setting> items = list.items();
  if (items.size() > kMostKeys) {
    return list.refuse(fmt::format("has more than the limit of {} keys", kMostKeys));
  }
  std::vector<Sha256> digests;
  for (const Setting& item : items) {
    const KeySource source = RATEIO_TRY(read_key_source(item));
    const Sha256 digest = RATEIO_TRY(item.locate(read_key(source, item.folder())));
    const auto [owner, added] = owners.emplace(digest, tenant);
    if (added) digests.push_back(digest);
    if (owner->second != tenant) {
      return item.refuse(
          fmt::format("tenant {} has the same key; give each its own", quote(owner->second)));
    }
  }
  return digests;
}

}  // namespace

Result<std::vector<Tenant>> read_tenants(const Setting& section, bool has_gateway) {
  const std::vector<Setting> entries = RATEIO_TRY(section.named());
  if (entries.empty()) {
    return section.refuse(
        "is empty; add a tenant, or remove the key to serve everyone without keys");
  }
  if (entries.size() > kMostTenants) {
    return section.refuse(fmt::format("has more than the limit of {} tenants", kMostTenants));
  }
  std::vector<Tenant> tenants;
  std::map<Sha256, std::string> owners;
  for (const Setting& entry : entries) {
    const Section keys = RATEIO_TRY(
        entry.section({"keys", "anonymous", "share", "class", "isolation", "devices", "quota"}));
    Tenant tenant{.name = entry.key()};
    if (const Setting* list = keys["keys"]) {
      tenant.keys = RATEIO_TRY(read_keys(*list, tenant.name, owners));
    }
    if (const Setting* anonymous = keys["anonymous"]) {
      tenant.anonymous = RATEIO_TRY(anonymous->boolean());
      const auto other = std::ranges::find_if(tenants, &Tenant::anonymous);
      if (tenant.anonymous && other != tenants.end()) {
        return anonymous->refuse(
            fmt::format("tenant {} is anonymous too, and only one can be", quote(other->name)));
      }
    }
    if (tenant.keys.empty() && !tenant.anonymous && !has_gateway) {
      return entry.refuse(R"(has no keys; add "keys: [env:NAME]" or "anonymous: true")");
    }
    RATEIO_TRY(read_sharing(keys, tenant));
    tenants.push_back(std::move(tenant));
  }
  return tenants;
}

Result<std::vector<Sha256>> read_operator_keys(const Setting& list,
                                               std::span<const Tenant> tenants) {
  std::map<Sha256, std::string> owners;
  for (const Tenant& tenant : tenants) {
    for (const Sha256& key : tenant.keys) owners.emplace(key, tenant.name);
  }
  return read_keys(list, "", owners);
}

}  // namespace rateio::config
