// A Triton ensemble: steps on other models, joined by the names of their tensors.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace inference {
class ModelConfig;
}

namespace rateio::config {

struct Place;

// With those of the ensembles within it.
inline constexpr size_t kMostEnsembleSteps = 256;
inline constexpr size_t kDeepestEnsemble = 8;

// Every tensor has one source and is used, and no step depends on itself.
struct Ensemble {
  struct Link {
    // The step's model's name for it.
    std::string name;
    // An index into `tensors`.
    size_t tensor = 0;
  };

  struct Step {
    std::string model;
    // Absent means the one that is served.
    std::optional<int64_t> version;
    std::vector<Link> inputs;
    std::vector<Link> outputs;
    // Its place in the file, from 1.
    size_t number = 0;
  };

  // Each comes after those that feed it.
  std::vector<Step> steps;
  // Their names. The ensemble's inputs come first, in their order.
  std::vector<std::string> tensors;
  // The tensor of each of its outputs.
  std::vector<size_t> outputs;
};

// Checks all that can be known without the steps' models.
Result<std::shared_ptr<const Ensemble>> read_ensemble(const inference::ModelConfig& message,
                                                      const Place& top);

}  // namespace rateio::config
