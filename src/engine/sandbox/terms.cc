#include "engine/sandbox/terms.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "engine/permits.h"
#include "engine/sandbox/sandbox.h"
#include "pool/actions.h"

namespace rateio::engine {
namespace {

// The process itself, and the runtime's code. CUDA's libraries are far larger.
constexpr Bytes kOverheadOnCores = mebibytes(256);
constexpr Bytes kOverheadOnCards = mebibytes(4096);
// Keeps a region for each seat of a large machine within the address space.
constexpr Bytes kLargestRegion = mebibytes(uint64_t{16} * 1024);
// A digit and a comma of JSON may become eight bytes.
constexpr uint64_t kJsonGrowth = 4;
constexpr uint64_t kPartKeptFree = 16;
constexpr uint32_t kThreadsBesideSeats = 256;

// Each sandbox gets one equal part, and all other tenants together get one.
Bytes part_of_cache(const config::Config& config) {
  const auto sandboxes =
      static_cast<uint64_t>(std::ranges::count(config.tenants, true, &config::Tenant::sandboxed));
  const bool all_are_sandboxed = sandboxes > 0 && sandboxes == config.tenants.size();
  return {config.graph_cache.size.count / (all_are_sandboxed ? sandboxes : sandboxes + 1)};
}

}  // namespace

config::GraphCache shared_cache_of(const config::Config& config) {
  return {config.graph_cache.folder, part_of_cache(config)};
}

config::GraphCache cache_of(const config::Config& config, TenantId tenant) {
  const config::Tenant& settings = config.tenants[index_of(tenant)];
  if (!settings.sandboxed) return shared_cache_of(config);
  // By digest, since names may differ only in letter case, which some file systems ignore.
  const Sha256 digest = sha256(settings.name);
  const std::string name = fmt::format("{:02x}", fmt::join(std::span(digest).first(16), ""));
  return {config.graph_cache.folder.parent_path() / "sandboxes" / name, part_of_cache(config)};
}

namespace sandbox {

Terms terms_for(const config::Config& config, TenantId tenant,
                std::vector<device::Device> devices) {
  Terms terms{.devices = std::move(devices), .cache = cache_of(config, tenant)};
  // The server would not have started if this failed.
  const Permits permits = permit_devices(config, terms.devices).value();
  Bytes models;
  for (const DeviceId id : permits.tenants[index_of(tenant)]) {
    const device::Device& device = terms.devices[index_of(id)];
    terms.cards = terms.cards || device.cuda_index;
    models = models + device.budget;
  }
  if (const auto quota = config.tenants[index_of(tenant)].quota.memory) {
    models = std::min(models, *quota);
  }
  // A worker's allocators keep a part of each budget in free blocks.
  for (device::Device& device : terms.devices) device.budget = std::min(device.budget, models);
  terms.mps = terms.cards && config.sandboxes.mps;
  // Weights pass through the host on their way to a card, and may be parked there.
  terms.memory =
      models + Bytes{models.count / kPartKeptFree} +
      (terms.cards ? config.parked_memory : Bytes{}) +
      config.sandboxes.overhead.value_or(terms.cards ? kOverheadOnCards : kOverheadOnCores);

  // A run's members were all in the tenant's queue at once.
  const Bytes largest_run =
      std::max(config.limits.queued_size, Bytes{kJsonGrowth * config.limits.request_size.count});
  terms.region_size = std::min(kLargestRegion, mebibytes((largest_run.count >> 20) + 16));
  terms.threads = kThreadsBesideSeats;
  for (const device::Device& device : terms.devices) {
    // A seat's last thread may still be ending.
    terms.threads += 2 * device.lanes.size() * pool::kSeats;
  }
  return terms;
}

std::vector<std::string> gaps_in(const Confinement& confinement) {
  std::vector<std::string> gaps;
  if (!confinement.seccomp) {
    gaps.emplace_back(
        "no seccomp filter, so a worker can use the network, start programs and signal the server");
  }
  if (confinement.landlock == 0) {
    gaps.emplace_back(
        "no Landlock (Linux 5.13), so a worker can read and write whatever the server's account "
        "can, key files and other tenants' models included");
  } else if (!confinement.broker) {
    gaps.emplace_back(
        "no way for the server to open files for a worker (seccomp notification and "
        "process_vm_readv), so a worker can read whatever the server's account can, key files and "
        "other tenants' models included");
  }
  return gaps;
}

}  // namespace sandbox
}  // namespace rateio::engine
