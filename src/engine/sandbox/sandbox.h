// A sandboxed tenant's worker, or one model's: a confined process, which the server trusts with
// nothing. docs/isolation.md says what that protects against.
#pragma once

#include <memory>
#include <vector>

#include "config/config.h"
#include "device/device.h"
#include "engine/edition.h"
#include "engine/worker.h"

namespace rateio::engine {

// Before the first is needed. If there will be any worker process, it tries one and logs how far
// the kernel confines it. Fails if none can start, or if `sandbox.strict` asks for more.
Result<> prepare_sandboxes(const config::Config& config, const Permits& permits,
                           const std::vector<device::Device>& devices);

// Costs no process and no thread until its first order. `devices` are all of the server's, so that
// ids and lanes mean what they do for any other worker.
std::unique_ptr<Worker> make_sandbox(std::shared_ptr<const Edition> edition, SandboxId id,
                                     std::vector<device::Device> devices, Worker::Reporter report);

// Loads one model in a sandbox that ends with the call. For trying it out.
LoadReport load_in_sandbox(Edition edition, SandboxId id, std::vector<device::Device> devices,
                           LoadOrder order);

// Together with the shared one, these stay within the configured size. A language model's own
// worker has no graphs to keep.
config::GraphCache cache_of(const config::Config& config, SandboxId id);

// The graph cache of the server's own worker.
config::GraphCache shared_cache_of(const config::Config& config);

// All that `rateio worker` does. It returns only if no server started this process.
Error run_worker_process();

}  // namespace rateio::engine
