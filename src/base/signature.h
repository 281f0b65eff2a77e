#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"

namespace rateio {

// A dimension of any size.
inline constexpr int64_t kDynamic = -1;

struct TensorSpec {
  std::string name;
  DataType type = DataType::kFp32;
  // Includes the batch axis, where there is one.
  Shape shape;
  // The model does not say how many dimensions there are, and `shape` is empty.
  bool any_shape = false;
  // An input that a request may leave out.
  bool is_optional = false;
};

// What a model takes and gives.
struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

}  // namespace rateio
