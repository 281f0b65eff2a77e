#include "engine/served_model.h"

#include <algorithm>

#include "base/text.h"
#include "engine/triton/reshaping.h"

namespace rateio::engine {
namespace {

constexpr size_t kMostNamesListed = 20;

Result<TensorSpec> narrow(const TensorSpec& own, TensorSpec declared, std::string_view kind,
                          bool batched) {
  if (declared.type != own.type) {
    return fail(Code::kInvalid, "config.pbtxt makes {} {} {}, but the model has {}", kind,
                quote(own.name), to_string(declared.type), to_string(own.type));
  }
  declared.is_optional = declared.is_optional && own.is_optional;
  if (own.any_shape) return declared;
  bool agree = declared.shape.size() == own.shape.size();
  Shape shape = declared.shape;
  for (size_t i = 0; agree && i < shape.size(); ++i) {
    if (shape[i] == kDynamic) shape[i] = own.shape[i];
    agree = own.shape[i] == kDynamic || own.shape[i] == shape[i];
  }
  if (!agree) {
    return fail(Code::kInvalid, "config.pbtxt gives {} {} the shape {}{}, but the model has {}",
                kind, quote(own.name), to_string(declared.shape),
                batched ? " (max_batch_size adds the first axis)" : "", to_string(own.shape));
  }
  declared.shape = shape;
  return declared;
}

// The rows of a request, where all its inputs have the same number.
std::optional<int64_t> common_rows(const backend::Tensors& inputs) {
  const auto agrees = [&](const Tensor& input) {
    return !input.shape.empty() && input.shape.front() == inputs.front().shape.front();
  };
  if (inputs.empty() || !std::ranges::all_of(inputs, agrees)) return std::nullopt;
  return inputs.front().shape.front();
}

Result<> check_input(const TensorSpec& spec, const Tensor& input) {
  if (input.type != spec.type) {
    return fail(Code::kInvalid, "input {} has datatype {}, but the model takes {}",
                quote(spec.name), to_string(input.type), to_string(spec.type));
  }
  if (!spec.any_shape && !fits(input.shape, spec.shape)) {
    return fail(Code::kInvalid, "input {} has shape {}, but the model takes {}", quote(spec.name),
                to_string(input.shape), to_string(spec.shape));
  }
  return {};
}

}  // namespace

uint32_t declared_batch_size(const config::Model& model, const ServedModel& served) {
  // Clients shape their requests by this, so a declared size stands even if the model runs
  // unbatched.
  if (served.max_request_rows) return *served.max_request_rows;
  if (model.triton && model.triton->max_batch_size) return *model.triton->max_batch_size;
  return served.max_batch > 1 ? served.max_batch : 0;
}

bool fits(const Shape& shape, const Shape& pattern) {
  return std::ranges::equal(shape, pattern, [](int64_t size, int64_t wanted) {
    return wanted == kDynamic || size == wanted;
  });
}

Result<size_t> find_tensor(std::span<const TensorSpec> specs, std::string_view name,
                           std::string_view kind) {
  const auto found = std::ranges::find(specs, name, &TensorSpec::name);
  if (found != specs.end()) return found - specs.begin();
  std::string names;
  for (const TensorSpec& spec : specs.first(std::min(specs.size(), kMostNamesListed))) {
    names += (names.empty() ? "" : ", ") + quote(spec.name);
  }
  if (specs.size() > kMostNamesListed) names += " and more";
  return fail(Code::kInvalid, "the model has no {} {}; it has {}", kind, quote(name),
              names.empty() ? "none" : names);
}

Result<Signature> narrow(const Signature& model, const config::TritonConfig& declared) {
  const bool batched = declared.max_batch_size > 0U;
  const config::Reshapes reshapes = plan_reshapes(model, declared);
  const auto narrowed = [&](std::span<const TensorSpec> own, TensorSpec spec,
                            std::span<const config::Reshape> changes,
                            std::string_view kind) -> Result<std::pair<size_t, TensorSpec>> {
    const Result<size_t> index = find_tensor(own, spec.name, kind);
    if (!index) return fail(Code::kInvalid, "config.pbtxt is wrong: {}", index.error().message);
    const auto change = std::ranges::find(changes, spec.name, &config::Reshape::name);
    if (change != changes.end()) spec.shape = change->inner;
    spec = RATEIO_TRY(narrow(own[*index], spec, kind, batched));
    if (change != changes.end()) spec.shape = reshaped(spec.shape, change->inner, change->outer);
    return std::pair(*index, std::move(spec));
  };
  Signature signature = model;
  for (const TensorSpec& spec : declared.signature.inputs) {
    auto [index, input] = RATEIO_TRY(narrowed(model.inputs, spec, reshapes.inputs, "input"));
    signature.inputs[index] = std::move(input);
  }
  // Listing outputs hides the others.
  if (!declared.signature.outputs.empty()) signature.outputs.clear();
  for (const TensorSpec& spec : declared.signature.outputs) {
    signature.outputs.push_back(
        RATEIO_TRY(narrowed(model.outputs, spec, reshapes.outputs, "output")).second);
  }
  if (!batched) return signature;
  for (const auto* specs : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& spec : *specs) {
      if (spec.any_shape || (!spec.shape.empty() && spec.shape.front() == kDynamic)) continue;
      return fail(Code::kInvalid,
                  "config.pbtxt sets max_batch_size, but {} has no batch axis: its shape is {}",
                  quote(spec.name), to_string(spec.shape));
    }
  }
  return signature;
}

Result<> arrange_inputs(const ServedModel& model, backend::Tensors& inputs) {
  const std::vector<TensorSpec>& specs = model.signature.inputs;
  if (!std::ranges::equal(inputs, specs, {}, &Tensor::name, &TensorSpec::name)) {
    backend::Tensors arranged(specs.size());
    for (Tensor& input : inputs) {
      Tensor& place = arranged[RATEIO_TRY(find_tensor(specs, input.name, "input"))];
      if (!place.name.empty())
        return fail(Code::kInvalid, "input {} is given twice", quote(input.name));
      place = std::move(input);
    }
    inputs = std::move(arranged);
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    if (inputs[i].name.empty() && specs[i].is_optional) continue;
    if (inputs[i].name.empty())
      return fail(Code::kInvalid, "input {} is missing", quote(specs[i].name));
    RATEIO_TRY(check_input(specs[i], inputs[i]));
  }
  std::erase_if(inputs, [](const Tensor& input) { return input.name.empty(); });
  if (!model.max_request_rows || (inputs.empty() && !specs.empty())) return {};
  const std::optional<int64_t> rows = common_rows(inputs);
  if (!rows)
    return fail(Code::kInvalid, "the inputs' shapes differ in batch size, their first dimension");
  if (*rows > int64_t{*model.max_request_rows}) {
    return fail(Code::kInvalid,
                "the request's batch size is {}, but the model's max_batch_size is {}", *rows,
                *model.max_request_rows);
  }
  return {};
}

bool still_fit(const ServedModel& model, const backend::Tensors& inputs) {
  auto input = inputs.begin();
  for (const TensorSpec& spec : model.signature.inputs) {
    if (input == inputs.end() || input->name != spec.name) {
      if (spec.is_optional) continue;
      return false;
    }
    if (input->type != spec.type || (!spec.any_shape && input->shape.size() != spec.shape.size())) {
      return false;
    }
    ++input;
  }
  return input == inputs.end();
}

pool::Step describe_step(ModelId id, const ServedModel& model, const backend::Tensors& inputs) {
  pool::Step step{.model = id};
  uint64_t elements = 0;
  const backend::Padding* padding =
      model.padding && backend::length_of(*model.padding, inputs) ? &*model.padding : nullptr;
  // FNV-1a over the dimensions after the first, and the names where some input is left out. After a
  // collision the batch fails its own check, and its members run alone.
  uint64_t key = 0xcbf29ce484222325;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    step.bytes = step.bytes + Bytes{input.data.size()};
    elements += count_elements(input.shape).value_or(0);
    if (inputs.size() < model.signature.inputs.size()) {
      key = (key ^ std::hash<std::string>()(input.name)) * 0x100000001b3;
    }
    if (std::ranges::contains(model.ragged_inputs, input.name)) continue;
    for (size_t axis = 1; axis < input.shape.size(); ++axis) {
      const bool padded =
          padding != nullptr && std::ranges::contains(padding->inputs[i].axes, axis);
      key = (key ^ static_cast<uint64_t>(padded ? kDynamic : input.shape[axis])) * 0x100000001b3;
    }
  }
  const int64_t rows = common_rows(inputs).value_or(0);
  const bool has_rows = model.max_batch > 1 || model.max_request_rows;
  if (has_rows && rows > 0 && rows <= INT32_MAX) {
    step.rows = static_cast<uint32_t>(rows);
    if (step.rows < model.max_batch) step.batch_key = key;
  }
  step.row_size = std::max<uint64_t>(1, elements / step.rows);
  return step;
}

}  // namespace rateio::engine
