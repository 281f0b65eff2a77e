// What comes after an encoder's graph: the tokens' vectors become one, on the lane that ran it.
#pragma once

#include "engine/served_model.h"

namespace rateio::engine::text {

// Fails unless a tokenizer gives all that the model takes.
Result<> check_inputs(const Signature& signature);

// Chooses the one output that the recipe needs, and sets `served.recipe` to what holds for this
// graph.
Result<> fit_recipe(config::Recipe recipe, ServedModel& served);

// Whether fit_recipe() could have made it, as it must have before a request relies on it.
bool is_fitted(const ServedModel& served);

// For a fitted signature. Nothing where it has no mask, or takes one length only.
std::optional<backend::Padding> padding_for(const Signature& signature);

// Replaces the output of each text of a run by its vector or score, in the same type and rank.
void apply_heads(const config::Recipe& recipe, std::span<const backend::Tensors* const> inputs,
                 Result<std::vector<backend::Tensors>>& outputs);

std::vector<float> floats_of(const Tensor& tensor);
void normalize(std::span<float> vector);

}  // namespace rateio::engine::text
