// A worker's side of language models: loads and runs, in the terms of orders and reports.
#pragma once

#include "backend/llama/model.h"
#include "engine/messages.h"

namespace rateio::engine {

// As measured. `took` is how long its load did.
pool::Footprint footprint_of(const backend::llama::Model& model, Duration took);

// Fills in the report's outputs, and adds to its device time that of other threads. `cores` has an
// entry for each of the order's lanes.
void run_language(backend::llama::Model& model, const RunOrder& order,
                  std::span<const std::optional<int>> cores, const std::stop_token& stop,
                  RunReport& report);

}  // namespace rateio::engine
