// Ensembles beside the models of their steps: whether they fit together, and who may use them.
#pragma once

#include <functional>

#include "config/config.h"
#include "config/ensemble.h"

namespace rateio::config {

// What is known of a step's model.
struct StepModel {
  const Model* model = nullptr;
  // Null until it has been loaded. Its config.pbtxt then says what can be said.
  const Signature* loaded = nullptr;
};

// Fails with what is wrong with the model itself, as `model "x" cannot be served: ...`.
using FindStep = std::function<Result<StepModel>(const Ensemble::Step&)>;

// Why the ensemble cannot be served: a step's model is at fault, or their tensors disagree.
Result<> check_steps(const Model& ensemble, const FindStep& find);

// The version that the step has, or beside a canary the stable one. A model's versions stand
// together in `models`, lowest first.
Result<const Model*> find_step(std::span<const Model> models, const Ensemble::Step& step);

// Gives each ensemble that its steps rule out a `problem`, and the others their steps' labels. A
// tenant that may use an ensemble, but not one of its steps, gets an entry for that which is a
// part.
void link_ensembles(Config& config);

}  // namespace rateio::config
