// How the end of a request is put to its client, and counted.
#pragma once

#include "config/config.h"
#include "engine/job.h"
#include "pool/actions.h"
#include "telemetry/metrics.h"

namespace rateio::engine {

// Requires an outcome that the pool itself brought about: neither kDone nor kFailed.
Error explain(const pool::Answer& answer, const Job& job, const config::Config& config);

telemetry::Outcome outcome_of(const Error& error);
telemetry::Cause cause_of(const pool::Answer& answer);

// The config key of the quota that an outcome names, if it names one.
std::optional<std::string_view> quota_of(pool::Outcome outcome);

}  // namespace rateio::engine
