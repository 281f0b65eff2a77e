#include "engine/padding_plan.h"

#include <cmath>

#include "base/number.h"
#include "base/text.h"
#include "engine/served_model.h"

namespace rateio::engine {
namespace {

// `text` is in lower case.
template <typename T>
std::optional<T> parse_element(std::string text) {
  if (text.starts_with('+')) text.erase(0, 1);
  if constexpr (std::is_integral_v<T>) {
    if (text.ends_with(".0")) text.resize(text.size() - 2);
  }
  if constexpr (std::is_same_v<T, bool>) {
    if (text == "true" || text == "yes" || text == "on" || text == "1") return true;
    if (text == "false" || text == "no" || text == "off" || text == "0") return false;
    return std::nullopt;
  } else if constexpr (std::is_integral_v<T>) {
    return parse_as<T>(text);
  } else {
    // YAML's spellings.
    if (text.ends_with(".inf") || text == ".nan") text.erase(text.size() - 4, 1);
    const std::optional<double> number = parse_as<double>(text);
    if (!number) return std::nullopt;
    const auto element = static_cast<T>(*number);
    if (std::isfinite(*number) && !std::isfinite(static_cast<double>(element))) return std::nullopt;
    return element;
  }
}

Result<std::string> encode_fill(const TensorSpec& spec, const std::string& value) {
  std::string fill;
  if (spec.type == DataType::kBytes) {
    append_string(fill, value);
    return fill;
  }
  visit_element(spec.type, [&]<typename T>(T) {
    if (const std::optional<T> element = parse_element<T>(lower(trim(value)))) {
      fill.resize(sizeof(T));
      store_element(fill.data(), 0, *element);
    }
  });
  if (!fill.empty()) return fill;
  return fail(Code::kInvalid, "pad.inputs: input {} is {}, which cannot hold {}", quote(spec.name),
              to_string(spec.type), quote(value));
}

// The index of the tensor, once its axes are known to vary.
Result<size_t> locate(const config::Padding::Tensor& wanted, std::span<const TensorSpec> specs,
                      std::string_view key, std::string_view kind) {
  const Result<size_t> index = find_tensor(specs, wanted.name, kind);
  if (!index) return fail(Code::kInvalid, "{}: {}", key, index.error().message);
  const TensorSpec& spec = specs[*index];
  for (const uint32_t axis : wanted.axes) {
    if (spec.any_shape || (axis < spec.shape.size() && spec.shape[axis] == kDynamic)) continue;
    return fail(Code::kInvalid,
                "{}: {} {} has the shape {}, so its length cannot be axis {}; \"axis\" must name "
                "one of size -1, counting from 0",
                key, kind, quote(spec.name), to_string(spec.shape), axis);
  }
  return index;
}

}  // namespace

Result<backend::Padding> plan_padding(const config::Padding& wanted, const Signature& signature) {
  backend::Padding padding{.left = wanted.left};
  padding.inputs.resize(signature.inputs.size());
  padding.outputs.resize(signature.outputs.size());
  for (const config::Padding::Tensor& input : wanted.inputs) {
    const size_t index = RATEIO_TRY(locate(input, signature.inputs, "pad.inputs", "input"));
    const TensorSpec& spec = signature.inputs[index];
    const bool is_mask = spec.type != DataType::kBytes && lower(spec.name).contains("mask");
    padding.inputs[index] = {input.axes, RATEIO_TRY(encode_fill(spec, input.value)), is_mask};
  }
  for (const config::Padding::Tensor& output : wanted.outputs) {
    const size_t index = RATEIO_TRY(locate(output, signature.outputs, "pad.trim", "output"));
    padding.outputs[index].axes = output.axes;
  }
  return padding;
}

}  // namespace rateio::engine
