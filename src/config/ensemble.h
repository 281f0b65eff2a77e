// A Triton ensemble: steps on other models, joined by the names of their tensors.
#pragma once

#include <memory>

#include "base/error.h"

namespace inference {
class ModelConfig;
}

namespace rateio::config {

struct Ensemble;
struct Place;

Result<std::shared_ptr<const Ensemble>> read_ensemble(const inference::ModelConfig& message,
                                                      const Place& top);

}  // namespace rateio::config
