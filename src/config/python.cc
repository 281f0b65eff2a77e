#include "config/python.h"

#include "config/triton_place.h"

namespace rateio::config {

Result<std::shared_ptr<const Python>> read_python(const inference::ModelConfig& /*message*/,
                                                  const Place& top,
                                                  const std::filesystem::path& /*folder*/) {
  return top.refuse("backend", "this version does not run Python models");
}

}  // namespace rateio::config
