#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"
#include "base/units.h"

namespace rateio::engine {

// What a request says beside its inputs. Only a Python model is told.
struct RequestDetails {
  std::string id;
  // The members of a JSON object, without its braces.
  std::string parameters;
  // Zero for none.
  Duration timeout{};
  // Empty means all.
  std::vector<std::string> outputs;
};

// An output that such a model left out: a scalar with no data.
inline bool is_absent(const Tensor& output) { return output.shape.empty() && output.data.empty(); }

}  // namespace rateio::engine
