#include "engine/triton/reshaping.h"

#include <algorithm>

#include "base/text.h"
#include "engine/served_model.h"

namespace rateio::engine {
namespace {

void add_scalars(std::span<const TensorSpec> own, std::span<const TensorSpec> declared,
                 std::vector<config::Reshape>& reshapes) {
  for (const TensorSpec& spec : declared) {
    const auto found = std::ranges::find(own, spec.name, &TensorSpec::name);
    if (found != own.end() && found->shape.empty() && !found->any_shape && !spec.shape.empty() &&
        std::ranges::all_of(spec.shape, [](int64_t size) { return size == 1; }) &&
        !std::ranges::contains(reshapes, spec.name, &config::Reshape::name)) {
      reshapes.push_back({spec.name, spec.shape, {}});
    }
  }
}

}  // namespace

config::Reshapes plan_reshapes(const Signature& model, const config::TritonConfig& declared) {
  config::Reshapes reshapes = declared.options ? declared.options->reshapes : config::Reshapes{};
  add_scalars(model.inputs, declared.signature.inputs, reshapes.inputs);
  add_scalars(model.outputs, declared.signature.outputs, reshapes.outputs);
  return reshapes;
}

Shape reshaped(const Shape& shape, const Shape& from, Shape to) {
  auto next = to.begin();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != kDynamic) continue;
    next = std::find(next, to.end(), kDynamic);
    *next++ = shape[axis];
  }
  return to;
}

backend::Tensors reshape_inputs(const config::Reshapes& reshapes, backend::Tensors inputs) {
  for (const auto& [name, outer, inner] : reshapes.inputs) {
    const auto input = std::ranges::find(inputs, name, &Tensor::name);
    if (input == inputs.end() || !fits(input->shape, outer)) continue;
    input->shape = reshaped(input->shape, outer, inner);
  }
  return inputs;
}

Result<backend::Tensors> reshape_outputs(const config::Reshapes& reshapes,
                                         backend::Tensors outputs) {
  for (const auto& [name, outer, inner] : reshapes.outputs) {
    const auto output = std::ranges::find(outputs, name, &Tensor::name);
    if (output == outputs.end()) continue;
    if (fits(output->shape, inner)) {
      output->shape = reshaped(output->shape, inner, outer);
    } else if (!fits(output->shape, outer)) {
      return fail(Code::kInternal, "output {} has shape {}, but its reshape in config.pbtxt is {}",
                  quote(name), to_string(output->shape), to_string(inner));
    }
  }
  return outputs;
}

}  // namespace rateio::engine
