// What the operator asks of the pool.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "base/ids.h"
#include "base/units.h"
#include "base/work_class.h"

namespace rateio::pool {

template <typename T>
using ByClass = std::array<T, kClassCount>;

inline constexpr ByClass<Class> kClasses = {Class::kOnline, Class::kBatch, Class::kExperiment};

// More than any device has, and small enough to add up.
inline constexpr Bytes kUnlimited{uint64_t{1} << 56};

// `permitted` is a list of devices as in the settings below: sorted, and empty for all.
inline bool includes(std::span<const DeviceId> permitted, DeviceId device) {
  return permitted.empty() || std::ranges::binary_search(permitted, device);
}

// Only a reload parts a tenant from a model so. Its requests may then use any device of the model.
inline bool are_apart(std::span<const DeviceId> tenants, std::span<const DeviceId> models) {
  return !models.empty() &&
         std::ranges::none_of(models, [&](DeviceId device) { return includes(tenants, device); });
}

struct ModelSettings {
  enum class Load { kOnDemand, kPreload, kPinned };
  struct Language {
    std::optional<Duration> next_token;
    // The most cores in one run.
    uint32_t threads = 32;
    // Further cards that it is sharded over. It is then pinned, to one device.
    std::vector<DeviceId> wings;
  };

  // For requests that run in `highest_class`. Those below it have none.
  std::optional<Duration> slo;
  // Under overload, refuse what would miss the SLO rather than answer it late.
  bool shed = true;
  // For each tenant and class.
  uint32_t max_queue = 4096;
  Class highest_class = Class::kOnline;
  // Whether a quicker online run may overtake one of its own.
  bool interruptible = true;
  // Who may ask for it, and where it may run. Empty means all; devices are sorted.
  std::vector<TenantId> tenants;
  std::vector<DeviceId> devices;
  Load load = Load::kPreload;
  std::optional<Duration> unload_after;
  // The lowest id among the models that share its weights. Absent means its own.
  std::optional<WeightsId> weights;
  // The process that it runs in, unless that is the server's.
  std::optional<SandboxId> sandbox;
  // Inspecting it may take a download, which has its own time limits.
  bool is_remote = false;
  // For a language model, `slo` is on the first token.
  std::optional<Language> language;
  // A reload is finding out whether it loads, so its earlier failures are forgotten.
  bool is_on_trial = false;
  // As with a pinned one, no tenant needs the quota to load or use it.
  bool is_exempt = false;
  // The most lanes of a CPU device that its runs take at once.
  std::optional<uint32_t> most_cores;
};

struct QuotaSettings {
  std::optional<double> requests_per_second;
  uint32_t burst = 1;
  // A part of the lanes that the tenant may use, over kQuotaWindow.
  std::optional<double> device_time;
  std::optional<Bytes> queued;
  // Of the weights that it holds and of its runs, on all devices together.
  std::optional<Bytes> memory;
  std::optional<uint64_t> tokens_per_minute;
};

inline constexpr Duration kQuotaWindow = std::chrono::seconds(10);

struct TenantSettings {
  double share = 1;
  Class highest_class = Class::kOnline;
  // Sorted. Empty means all.
  std::vector<DeviceId> devices;
  QuotaSettings quota;
  // It has left the config, so nothing is loaded ahead for it.
  bool is_retired = false;
};

struct DeviceSettings {
  uint32_t lanes = 1;
  // A core pauses a run for a higher one. A card cannot: it runs both.
  bool is_card = false;
  // What models may take. Less where others leave less of `total` after `reserve`.
  Bytes budget = kUnlimited;
  Bytes total = kUnlimited;
  Bytes reserve;
};

// Replaces the settings; it is also the first event. Each list is indexed by id, so it may only
// grow, and a device stays as it is. Lanes are numbered in the order of their devices.
struct Configured {
  std::vector<DeviceSettings> devices;
  std::vector<ModelSettings> models;
  // For each tenant.
  Bytes max_queued = mebibytes(1024);
  std::vector<TenantSettings> tenants{1};
  // The part of a lane that a class gets even when higher ones want it all.
  ByClass<double> floor{};
  // For one load, and for a step's wait for memory.
  Duration load_timeout = std::chrono::minutes(5);
  // How long a model waits for busy ones to fall idle, before they are made to give way.
  Duration max_wait = std::chrono::seconds(2);
  // Host memory for weights taken off a card.
  Bytes parked_memory;
  // Runs of different processes may share a card, rather than take turns.
  bool mps = false;
};

}  // namespace rateio::pool
