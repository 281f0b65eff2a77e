// The config's models as the pool sees them: who has a copy of their own, and who shares weights.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/ids.h"
#include "config/config.h"
#include "device/device.h"
#include "engine/permits.h"

namespace rateio::engine {

// Gives each sandboxed tenant an entry of its own for each model that it may use, and leaves the
// model's first entry to the other tenants. Runs, sessions and what is learnt of a model belong to
// an entry, so none is then shared with a sandbox.
Result<> split_by_sandbox(config::Config& config);

// Gives a process of its own to each language model's entry that is in no tenant's sandbox, if it
// asks for one or may run on a card, where a failed allocation aborts the process.
void give_own_workers(config::Config& config, std::span<const device::Device> devices,
                      const Permits& permits);

inline constexpr size_t kMostEntries = 100'000;
inline constexpr uint32_t kMostSandboxGenerations = 1U << 14;

SandboxId sandbox_of(TenantId tenant, uint32_t generation);
SandboxId worker_of(ModelId model);

// The one model that this worker is for, unless it is a tenant's.
std::optional<ModelId> sole_model_of(SandboxId sandbox);
// Requires a tenant's sandbox.
TenantId owner_of(SandboxId sandbox);

// Every worker process that there may be, in order.
std::vector<SandboxId> sandboxes_of(const config::Config& config);

// A tenant that may use the model, in whose name the server can ask for it.
TenantId first_user(const config::Config& config, const config::Model& model);

// To follow the model's name: ` in the sandbox of tenant "ads"`, or nothing.
std::string describe_sandbox(const config::Config& config, const config::Model& model);

// By model. Entries of one worker that name the same file, by whatever path, have the same.
// With a card, online entries are apart from the rest: a stream's priority is its session's.
std::vector<WeightsId> identify_weights(const config::Config& config,
                                        std::span<const device::Device> devices);

// The worker that takes the model's orders, unless that is the server's. A Python model has
// processes of its own, so the server's does even where those are sandboxed.
inline std::optional<SandboxId> host_of(const config::Model& model) {
  return model.python ? std::nullopt : model.sandbox;
}

}  // namespace rateio::engine
