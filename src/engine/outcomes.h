// How the end of a request is put to its client, and counted.
#pragma once

#include "device/device.h"
#include "engine/catalog.h"
#include "engine/job.h"
#include "pool/actions.h"
#include "telemetry/metrics.h"

namespace rateio::engine {

// Requires an outcome that the pool itself brought about: neither kDone nor kFailed.
Error explain(const pool::Answer& answer, const Job& job, const Catalog& catalog,
              std::span<const device::Device> devices);

// "it needs 3GiB, but ...". `tenant` is whose quota, if that is the limit.
std::string why_too_large(const pool::Shortage& shortage, std::span<const device::Device> devices,
                          std::string_view tenant);

telemetry::Outcome outcome_of(const Error& error);
telemetry::Cause cause_of(const pool::Answer& answer);

// The config key of the quota that an answer names, if it names one.
std::optional<std::string_view> quota_of(const pool::Answer& answer);

}  // namespace rateio::engine
