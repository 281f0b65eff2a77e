// How two configs differ.
#pragma once

#include "config/config.h"

namespace rateio::engine {

// Fails, naming the key, where they differ in what a running server cannot change.
Result<> check_needs_no_restart(const config::Config& before, const config::Config& after);

// A line for each tenant, model and setting that differs, naming keys but none of their values.
std::vector<std::string> list_changes(const config::Config& before, const config::Config& after);

// A line for each tenant and model.
std::vector<std::string> list_contents(const config::Config& config);

}  // namespace rateio::engine
