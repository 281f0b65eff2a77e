// A worker's reports are as doubtful as its models. These make them safe for the server to use, or
// fail with what was wrong: "a tensor that ...".
#pragma once

#include "engine/messages.h"
#include "engine/sandbox/sequences.h"

namespace rateio::engine::sandbox {

// One line of bounded length, and never empty.
std::string tamed(std::string_view text);

// `most` is the worker's limit on memory.
Result<> vet(LoadReport& report, const LoadOrder& order, Bytes most);

// All but its times. `outputs` are the model's, and the run had that many `members`.
Result<> vet(RunReport& report, std::span<const TensorSpec> outputs, size_t members);

// The same for a language model's run.
Result<> vet(RunReport& report, const Due& due);

}  // namespace rateio::engine::sandbox
