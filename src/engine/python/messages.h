// What the server and backend/python/rateio_worker.py say to each other, as JSON. Nothing that a
// process says is trusted. A tensor is [name, type, shape, bytes], and its data is in shared
// memory.
//
//   It is given   a plan, within its program
//   It answers    the model's config as completed, or {"error"}
//   A run is      [[id, parameters, timeout, outputs, tensors], ...], and null cancels it
//   It answers    [tensors or {"error", "code"}, ...], or {"error"} for the whole run
#pragma once

#include "config/triton/options.h"
#include "engine/messages.h"
#include "engine/sandbox/protocol.h"

namespace rateio::engine::python {

// For the interpreter's standard input.
std::string write_program(const config::Model& model, const ModelFiles& files,
                          const device::Device& device, uint32_t instance);

Result<ServedModel> read_greeting(std::string_view head, const config::Model& model,
                                  const std::filesystem::path& interpreter);

sandbox::Encoded encode_run(const RunOrder& order, const config::Reshapes& reshapes);

// Fills in the report's outputs and refusals, where an output that no client named may be absent.
// Fails if the message is not one that the worker would send.
Result<> read_answer(std::string_view head, const Buffer& tensors, const RunOrder& order,
                     std::span<const TensorSpec> outputs, const config::Reshapes& reshapes,
                     RunReport& report);

}  // namespace rateio::engine::python
