// A worker's reports are as doubtful as its models. These make them safe for the server to use, or
// fail with what was wrong: "a tensor that ...".
#pragma once

#include "engine/messages.h"

namespace rateio::engine::sandbox {

// One line of bounded length.
std::string tamed(std::string_view text);

// `most` is the worker's limit on memory.
Result<> vet(LoadReport& report, const config::Model& settings, Bytes most);

// All but its times. `outputs` are the model's, and the run had that many `members`.
Result<> vet(RunReport& report, std::span<const TensorSpec> outputs, size_t members);

}  // namespace rateio::engine::sandbox
