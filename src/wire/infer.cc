#include "wire/infer.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"
#include "wire/json_response.h"

namespace rateio::wire {
namespace {

template <typename T>
Result<T> value_of(std::string_view name, const Parameter& value) {
  if (const T* typed = std::get_if<T>(&value)) return *typed;
  return fail(Code::kInvalid, "parameter {} must be {}", quote(name),
              std::is_same_v<T, bool> ? "true or false" : "a whole number, 0 or more");
}

Result<Class> class_of(const Parameter& value) {
  const auto* name = std::get_if<std::string_view>(&value);
  if (const auto rank = name ? parse_class(*name) : std::nullopt) return *rank;
  return fail(Code::kInvalid, R"(parameter "class" must be "online", "batch" or "experiment"{})",
              name ? ", not " + quote(*name) : "");
}

// Triton reads each of these as "not set".
bool is_unset(const Parameter& value) {
  return value == Parameter(uint64_t{0}) || value == Parameter(std::string_view());
}

void keep_parameter(std::string& json, std::string_view name, const Parameter& value) {
  const auto* real = std::get_if<double>(&value);
  if (json.size() > kLongestParameters || value.index() == 0 || (real && !std::isfinite(*real)) ||
      name.starts_with("sequence_") || name.starts_with("triton_")) {
    return;
  }
  if (!json.empty()) json += ',';
  append_json_string(json, name.substr(0, kLongestParameters));
  json += ':';
  std::visit(
      [&]<typename T>(const T& own) {
        if constexpr (std::is_same_v<T, std::string_view>) {
          append_json_string(json, own.substr(0, kLongestParameters));
        } else if constexpr (std::is_same_v<T, double>) {
          json += fmt::format("{:.16e}", own);
        } else if constexpr (!std::is_same_v<T, std::monostate>) {
          json += fmt::to_string(own);
        }
      },
      value);
}

}  // namespace

Result<> set_parameter(InferRequest& request, std::string_view name, const Parameter& value) {
  if (name == "binary_data_output") {
    request.binary_outputs = RATEIO_TRY(value_of<bool>(name, value));
  } else if (name == "timeout") {
    constexpr uint64_t kLongest = kLongestDuration / std::chrono::microseconds(1);
    if (const auto microseconds = RATEIO_TRY(value_of<uint64_t>(name, value))) {
      request.timeout = std::chrono::microseconds(std::min(microseconds, kLongest));
    }
  } else if (name == "priority") {
    request.priority = RATEIO_TRY(value_of<uint64_t>(name, value));
  } else if (name == "class") {
    request.lowered_class = RATEIO_TRY(class_of(value));
  } else if (name == "sequence_id" && !is_unset(value)) {
    return fail(Code::kInvalid, "parameter \"sequence_id\" is not supported: no model keeps state");
  } else {
    keep_parameter(request.parameters, name, value);
  }
  return {};
}

Result<> set_parameter(RequestedOutput& output, std::string_view name, const Parameter& value) {
  if (name == "binary_data") {
    output.binary = RATEIO_TRY(value_of<bool>(name, value));
  } else if (name == "classification" && !is_unset(value)) {
    output.classes = RATEIO_TRY(value_of<uint64_t>(name, value));
  }
  return refuse_shared_memory(name);
}

Result<> refuse_shared_memory(std::string_view parameter) {
  if (parameter != "shared_memory_region") return {};
  return fail(Code::kUnsupported,
              "shared memory is not supported; send and receive the data itself");
}

Result<> set_id(InferRequest& request, std::string_view id) {
  if (id.size() > kLongestId) {
    return fail(Code::kInvalid, "the request's id has {} bytes; the limit is {}", id.size(),
                kLongestId);
  }
  request.id = id;
  return {};
}

Result<DataType> input_type(std::string_view input, std::string_view datatype) {
  if (const auto type = parse_data_type(datatype)) return *type;
  return fail(Code::kInvalid,
              "input {} has the unknown datatype {}; use BOOL, INT8 to INT64, UINT8 to UINT64, "
              "FP16, BF16, FP32, FP64 or BYTES",
              quote(input), quote(datatype));
}

Result<> check_tensor_count(size_t count) {
  if (count <= kMaxTensors) return {};
  return fail(Code::kInvalid, "a request may name at most {} inputs and as many outputs",
              kMaxTensors);
}

}  // namespace rateio::wire
