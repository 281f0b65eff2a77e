// What loading a model takes, judged from its files alone. docs/graph-cache.md compares these
// estimates with measurements.
#pragma once

#include "backend/onnx/outline.h"
#include "pool/footprint.h"

namespace rateio::engine {

struct ModelSize {
  backend::onnx::Outline outline;
  // Of the model's own file, and of that with its weight files.
  Bytes graph;
  Bytes total;
};

// What a session holds on the host besides its large tensors: nodes, kernels and small constants.
Bytes session_overhead(const ModelSize& model);

// The largest tensor that a load on the CPU may hold twice.
Bytes largest_copied(const ModelSize& model);

// For a load from the model's file. `drafts` says whether it goes by way of the graph cache.
pool::Footprint estimate_footprint(const ModelSize& model, bool on_card, bool drafts);

}  // namespace rateio::engine
