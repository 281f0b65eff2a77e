// What the engine's facts say about a canary, in the terms of pool/rollout.h.
#pragma once

#include "engine/observer.h"
#include "pool/rollout_evidence.h"

namespace rateio::engine {

// Absent where the request is no fair sample. `devices` are the engine's.
std::optional<pool::RolloutSample> sample_of(const Ending& ending, bool is_canary,
                                             std::span<const device::Device> devices);

// Whether it missed its SLO. Absent unless a canary beside it could be the cause.
std::optional<bool> miss_of(const Ending& ending);

// Why some client of the stable version could not use the canary.
std::optional<std::string> find_mismatch(const Signature& stable, const Signature& canary);

}  // namespace rateio::engine
