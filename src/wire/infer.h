// An inference request and its response, apart from how either travels.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/tensor.h"
#include "base/units.h"
#include "base/work_class.h"

namespace rateio::wire {

// Inputs, and requested outputs, in one request.
inline constexpr size_t kMaxTensors = 4096;

inline constexpr size_t kLongestId = 4096;
inline constexpr size_t kLongestParameters = size_t{64} << 10;

struct RequestedOutput {
  std::string name;
  // Over HTTP. Absent means as InferRequest::binary_outputs says.
  std::optional<bool> binary;
  // Above 0, it is answered with that many of its highest classes.
  uint64_t classes = 0;
};

struct InferRequest {
  std::string id;
  std::vector<Tensor> inputs;
  // Empty means all.
  std::vector<RequestedOutput> outputs;
  bool binary_outputs = false;
  std::optional<Duration> timeout;
  // As in Triton, 1 is the highest and 0 is unset.
  uint64_t priority = 0;
  // The class that it asks for. It gets none above its tenant's or its model's.
  std::optional<Class> lowered_class;
  // The parameters that only a model could have a use for, as a JSON object without its braces.
  // None is added once it is longer than kLongestParameters.
  std::string parameters;
};

struct InferResponse {
  struct Output {
    Tensor tensor;
    bool binary = false;
  };

  std::string model;
  int64_t version = 1;
  std::string id;
  std::vector<Output> outputs;
};

// A parameter's value. A whole number that is not negative is a uint64_t however it travelled, and
// a value that is no scalar is std::monostate.
using Parameter = std::variant<std::monostate, bool, uint64_t, std::string_view, int64_t, double>;

// Each lets a name pass that it does not know, and refuses one whose meaning it cannot honour.
Result<> set_parameter(InferRequest& request, std::string_view name, const Parameter& value);
Result<> set_parameter(RequestedOutput& output, std::string_view name, const Parameter& value);
Result<> refuse_shared_memory(std::string_view parameter);

Result<> set_id(InferRequest& request, std::string_view id);

Result<DataType> input_type(std::string_view input, std::string_view datatype);
Result<> check_tensor_count(size_t count);

}  // namespace rateio::wire
