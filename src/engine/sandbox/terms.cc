#include "engine/sandbox/terms.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "device/cpu/cores.h"
#include "engine/catalog.h"
#include "engine/entries.h"
#include "engine/sandbox/sandbox.h"
#include "pool/actions.h"

namespace rateio::engine {
namespace {

// The process itself, and the runtime's code. CUDA's libraries are far larger.
constexpr Bytes kOverheadOnCores = mebibytes(256);
constexpr Bytes kOverheadOnCards = mebibytes(4096);
// For each language model: libllama's code, a vocabulary, grammars, and prompts being tokenised.
constexpr Bytes kOverheadOfLanguage = mebibytes(512);
// Holds a script that starts 256 sequences, each with the longest prompt and grammar.
constexpr Bytes kLeastRegionForScripts = mebibytes(1280);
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

config::GraphCache cache_of(const config::Config& config, SandboxId id) {
  if (sole_model_of(id)) return {.size = {}};
  // By digest, since names may differ only in letter case, which some file systems ignore.
  const Sha256 digest = sha256(config.tenants[index_of(owner_of(id))].name);
  const std::string name = fmt::format("{:02x}", fmt::join(std::span(digest).first(16), ""));
  return {config.graph_cache.folder.parent_path() / "sandboxes" / name, part_of_cache(config)};
}

namespace sandbox {
namespace {

// Sets whose worker it is, and returns the devices that it may use.
std::vector<DeviceId> assign(Terms& terms, const config::Config& config, const Permits& permits,
                             SandboxId id) {
  const std::optional<ModelId> sole = sole_model_of(id);
  if (!sole) {
    terms.name = config.tenants[index_of(owner_of(id))].name;
    terms.title = "the sandbox of tenant " + quote(terms.name);
    return permits.tenants[index_of(owner_of(id))];
  }
  const config::Model& model = config.models[index_of(*sole)];
  terms.is_for_one_model = true;
  terms.name = "model/" + model.name;
  terms.title = "the worker of " + describe(model);
  std::vector<DeviceId> devices = permits.models[index_of(*sole)];
  std::ranges::copy(permits.wings[index_of(*sole)], std::back_inserter(devices));
  return devices;
}

}  // namespace

Terms terms_for(const config::Config& config, const Permits& permits, SandboxId id,
                std::vector<device::Device> devices) {
  Terms terms{.devices = std::move(devices), .cache = cache_of(config, id)};
  Bytes models;
  for (const DeviceId permitted : assign(terms, config, permits, id)) {
    const device::Device& device = terms.devices[index_of(permitted)];
    terms.cards = terms.cards || device.cuda_index;
    models = models + device.budget;
  }
  const auto is_language_here = [&](const config::Model& model) {
    return model.sandbox == id && model.language;
  };
  if (std::ranges::any_of(config.models, is_language_here)) terms.language_budget = models;
  terms.cores = static_cast<uint32_t>(device::allowed_cores().size());
  terms.mps = terms.cards && config.sandboxes.mps;
  terms.memory =
      config.sandboxes.overhead.value_or(terms.cards ? kOverheadOnCards : kOverheadOnCores);
  if (!terms.is_for_one_model) {
    models = std::min(models, config.tenants[index_of(owner_of(id))].quota.memory.value_or(models));
    // A worker's allocators keep a part of each budget in free blocks.
    for (device::Device& device : terms.devices) device.budget = std::min(device.budget, models);
    // Weights pass through the host on their way to a card, and may be parked there.
    terms.memory = terms.memory + models + Bytes{models.count / kPartKeptFree} +
                   (terms.cards ? config.parked_memory : Bytes{});
  }

  // A run's members were all in the tenant's queue at once.
  const Bytes largest_run =
      std::max(config.limits.queued_size, Bytes{kJsonGrowth * config.limits.request_size.count});
  terms.region_size = std::min(kLargestRegion, mebibytes((largest_run.count >> 20) + 16));
  if (terms.has_language()) terms.region_size = std::max(terms.region_size, kLeastRegionForScripts);
  terms.threads = kThreadsBesideSeats;
  for (const device::Device& device : terms.devices) {
    // A seat that has run a script keeps its team, and its last thread may still be ending.
    const size_t team = device.cuda_index ? terms.cores : device.lanes.size();
    terms.threads += ((terms.has_language() ? team : 1) + 1) * device.lanes.size() * pool::kSeats;
  }
  return terms;
}

Bytes memory_for(const Terms& terms, const backend::llama::Layout& layout) {
  Bytes sum = layout.host.total() + layout.host.cache;
  for (const backend::llama::Layout::Part& part : layout.parts) {
    // Parked sequences may take as much as the cache.
    sum = sum + part.cache;
    if (terms.devices[index_of(part.device)].cuda_index) continue;
    // A tenant's terms cover the rest, but its quota counts only the cells that are in use.
    sum = sum + (terms.is_for_one_model ? part.total() : part.cache);
  }
  return sum + Bytes{sum.count / kPartKeptFree} + kOverheadOfLanguage;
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
