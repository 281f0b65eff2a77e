// The requests that a stream chooses from. An error says how the stream and the model disagree.
#pragma once

#include "load/scenario.h"

namespace rateio::load {

// For the tensors of one stream's generated requests together.
inline constexpr Bytes kLargestSamples = mebibytes(256);

// Every size that the ranges allow equally often, or where they are too many a random choice.
Result<std::vector<wire::InferRequest>> generate_samples(const std::vector<TensorSpec>& model,
                                                         const Inputs& inputs, Random& random);

inline constexpr size_t kMostFileSamples = 100'000;

// Reads KServe requests (one, a list, or one after another) or perf_analyzer's {"data": [...]}.
Result<std::vector<wire::InferRequest>> parse_samples(const std::vector<TensorSpec>& model,
                                                      std::string_view json);

// The error lists the model's inputs.
Result<const TensorSpec*> find_input(const std::vector<TensorSpec>& model, std::string_view name);

}  // namespace rateio::load
