#pragma once

#include <optional>
#include <string>

#include "backend/batch.h"
#include "base/signature.h"
#include "config/config.h"
#include "config/recipe.h"
#include "language/script.h"
#include "pool/events.h"

namespace rateio::engine {

// What clients may send to a loaded model, and how it is batched.
struct ServedModel {
  Signature signature;
  // The most rows that share a run.
  uint32_t max_batch = 1;
  // It has one stream of a card, and so one run at a time.
  bool runs_take_turns = false;
  // Why max_batch is 1.
  std::optional<std::string> unbatched_because;
  // Set where requests of different lengths may share a run.
  std::optional<backend::Padding> padding;
  // Why they may not, although the model is batched and its config has `pad`.
  std::optional<std::string> unpadded_because;
  // config.pbtxt's max_batch_size, which also limits the rows of one request.
  std::optional<uint32_t> max_request_rows;
  // Set for a language model, which has no signature.
  std::optional<language::Traits> language;
  // Set for a Python model: the most runs at once. On cores, lower classes have as many again.
  std::optional<uint32_t> instances;
  // Those of its inputs in whose shapes the requests of one run may differ.
  std::vector<std::string> ragged_inputs;
  // Set for an encoder's graph as a part. Each request is one text, and its output is pooled.
  std::optional<config::Recipe> recipe;
};

// The max_batch_size that clients are told, which is 0 where their tensors have no batch axis.
uint32_t declared_batch_size(const config::Model& model, const ServedModel& served);

bool fits(const Shape& shape, const Shape& pattern);

// The model's own signature, narrowed by what its config.pbtxt declares, in the shapes that
// clients use. Fails where they disagree.
Result<Signature> narrow(const Signature& model, const config::TritonConfig& declared);

// Checks a request's inputs against the model, and puts them in its order. Optional ones may be
// absent.
Result<> arrange_inputs(const ServedModel& model, backend::Tensors& inputs);

// Whether inputs that were arranged for an earlier load of the model are still of its kind.
bool still_fit(const ServedModel& model, const backend::Tensors& inputs);

// The index of the tensor of that name. `kind` is "input" or "output", for the error.
Result<size_t> find_tensor(std::span<const TensorSpec> specs, std::string_view name,
                           std::string_view kind);

// Arranged inputs, as the pool sees them. Steps that differ only in padded length have one key.
pool::Step describe_step(ModelId id, const ServedModel& model, const backend::Tensors& inputs);

}  // namespace rateio::engine
