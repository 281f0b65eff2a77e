#include "config/ensemble.h"

#include "config/triton_place.h"

namespace rateio::config {

Result<std::shared_ptr<const Ensemble>> read_ensemble(const inference::ModelConfig& /*message*/,
                                                      const Place& top) {
  return top.refuse("platform", "this version does not serve ensembles");
}

}  // namespace rateio::config
