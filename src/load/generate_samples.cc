#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/number.h"
#include "base/text.h"
#include "load/read_stream.h"
#include "load/samples.h"

namespace rateio::load {
namespace {

constexpr int64_t kDefaultLength = 16;
// Even requests of one size differ in their values, as far as these allow.
constexpr int64_t kVariedSamples = 64;
constexpr Bytes kVariedBytes = mebibytes(32);
constexpr int64_t kMostSamples = 4096;
constexpr std::string_view kDefaultText = "a few plain words to work on";

struct Sizes {
  int64_t rows;
  int64_t length;
};

// The shape with -1 for each axis that is left to the rows and the length.
Result<Shape> open_shape(const TensorSpec& input, const Inputs& inputs) {
  const auto given = inputs.shapes.find(input.name);
  if (given == inputs.shapes.end()) return input.shape;
  Shape shape = given->second;
  // As in perf_analyzer and config.pbtxt, the batch axis may be left out.
  if (shape.size() + 1 == input.shape.size() && input.shape[0] < 0) {
    shape.insert(shape.begin(), kDynamic);
  }
  // Servers describe an input of any rank with no axes, or with one that is dynamic.
  const bool any_rank = input.shape.empty() || input.shape == Shape{kDynamic};
  const auto fits = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
  if (!any_rank && !std::ranges::equal(input.shape, shape, fits)) {
    return fail(Code::kInvalid, "input {} has the shape {}, which {} does not fit",
                quote(input.name), to_string(input.shape), to_string(given->second));
  }
  return shape;
}

Shape sized(Shape shape, Sizes sizes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = axis == 0 ? sizes.rows : sizes.length;
  }
  return shape;
}

template <typename T>
std::optional<T> parse_value(std::string_view text) {
  if (equal_ignoring_case(text, "true")) text = "1";
  if (equal_ignoring_case(text, "false")) text = "0";
  return parse_finite<T>(text);
}

// False if `values` is not a value or a range of this type.
template <typename T>
bool fill(const Buffer& data, std::optional<std::string_view> values, Random& random) {
  constexpr bool kWhole = std::is_integral_v<T>;
  using Wide =
      std::conditional_t<kWhole, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>,
                         double>;
  // One is a valid token, mask, length, index and divisor for nearly every model.
  const auto [from, to] = split_range(values.value_or(kWhole ? "1" : "0..1"));
  const auto least = parse_value<Wide>(from);
  const auto most = parse_value<Wide>(to);
  if (!least || !most || *least > *most) return false;
  if constexpr (kWhole) {
    if (*least < std::numeric_limits<T>::min() || *most > std::numeric_limits<T>::max())
      return false;
  }
  std::conditional_t<kWhole, std::uniform_int_distribution<std::conditional_t<kWhole, Wide, int>>,
                     std::uniform_real_distribution<>>
      draw(*least, *most);
  for (size_t i = 0; i < data.size() / sizeof(T); ++i) {
    store_element(data.data(), i, static_cast<T>(*least == *most ? *least : draw(random)));
  }
  return true;
}

std::optional<std::string_view> values_of(const TensorSpec& input, const Inputs& inputs) {
  const auto given = inputs.values.find(input.name);
  if (given == inputs.values.end()) return std::nullopt;
  return given->second;
}

Result<size_t> size_of(const TensorSpec& input, const Inputs& inputs, Sizes sizes) {
  const size_t count = RATEIO_TRY(count_elements(sized(input.shape, sizes)));
  if (input.type != DataType::kBytes) return count * element_size(input.type);
  return count * (sizeof(uint32_t) + values_of(input, inputs).value_or(kDefaultText).size());
}

Result<Tensor> generate(const TensorSpec& input, const Inputs& inputs, Sizes sizes,
                        Random& random) {
  Tensor tensor{input.name, input.type, sized(input.shape, sizes)};
  const size_t size = RATEIO_TRY(size_of(input, inputs, sizes));
  const std::optional<std::string_view> values = values_of(input, inputs);
  if (input.type == DataType::kBytes) {
    std::string data;
    while (data.size() < size) append_string(data, values.value_or(kDefaultText));
    tensor.data = Buffer::adopt(std::move(data));
    return tensor;
  }
  tensor.data = Buffer::allocate(size);
  if (!visit_element(input.type,
                     [&]<typename T>(T) { return fill<T>(tensor.data, values, random); })) {
    return fail(Code::kInvalid, "input {} is {}, so {} is not a value or a range for it",
                quote(input.name), to_string(input.type), quote(*values));
  }
  return tensor;
}

// The model's inputs, with the shapes that the stream gives.
Result<std::vector<TensorSpec>> settle(std::vector<TensorSpec> model, const Inputs& inputs) {
  if (model.empty()) {
    return fail(Code::kInvalid, "the model's metadata names no inputs; give a file of inputs");
  }
  for (const auto& [name, shape] : inputs.shapes) std::ignore = RATEIO_TRY(find_input(model, name));
  for (const auto& [name, values] : inputs.values)
    std::ignore = RATEIO_TRY(find_input(model, name));
  // One server may fix an axis that another leaves dynamic, at the very size that is asked for.
  const auto takes = [](int64_t size, const std::optional<Range<int64_t>>& wanted) {
    return size < 0 || (wanted && wanted->least == size && wanted->most == size);
  };
  bool takes_rows = !inputs.rows || inputs.rows->most == 1;
  bool takes_length = !inputs.length;
  for (TensorSpec& input : model) {
    input.shape = RATEIO_TRY(open_shape(input, inputs));
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      takes_rows = takes_rows || (axis == 0 && takes(input.shape[axis], inputs.rows));
      takes_length = takes_length || (axis > 0 && takes(input.shape[axis], inputs.length));
    }
  }
  if (!takes_rows || !takes_length) {
    return fail(Code::kInvalid, "{} fits no input: {} has the shape {}, for one",
                takes_rows ? "length" : "rows", quote(model[0].name), to_string(model[0].shape));
  }
  return model;
}

}  // namespace

Result<const TensorSpec*> find_input(const std::vector<TensorSpec>& model, std::string_view name) {
  std::string names;
  for (const TensorSpec& input : model) {
    if (input.name == name) return &input;
    names += (names.empty() ? "" : ", ") + quote(input.name);
  }
  return fail(Code::kInvalid, "the model has no input {}; it takes {}", quote(name), names);
}

Result<std::vector<wire::InferRequest>> generate_samples(const std::vector<TensorSpec>& model,
                                                         const Inputs& inputs, Random& random) {
  const std::vector<TensorSpec> specs = RATEIO_TRY(settle(model, inputs));
  const Range<int64_t> rows = inputs.rows.value_or(Range<int64_t>{1, 1});
  const Range<int64_t> length = inputs.length.value_or(Range{kDefaultLength, kDefaultLength});
  size_t largest = 1;
  for (const TensorSpec& input : specs) {
    largest += RATEIO_TRY(size_of(input, inputs, {rows.most, length.most}));
  }
  const auto room = std::min(kMostSamples, static_cast<int64_t>(kLargestSamples.count / largest));
  if (room == 0) {
    return fail(Code::kInvalid, "a request would hold {}, and the limit is {}",
                to_string(Bytes{largest}), to_string(kLargestSamples));
  }

  const int64_t lengths = length.most - length.least + 1;
  const int64_t choices = (rows.most - rows.least + 1) * lengths;
  const auto variety = std::min(kVariedSamples, static_cast<int64_t>(kVariedBytes.count / largest));
  const int64_t count = choices > room ? room : choices * std::max<int64_t>(1, variety / choices);
  std::vector<wire::InferRequest> samples(static_cast<size_t>(count));
  for (int64_t i = 0; i < count; ++i) {
    const int64_t choice = choices > room
                               ? std::uniform_int_distribution<int64_t>(0, choices - 1)(random)
                               : i % choices;
    const Sizes sizes{rows.least + choice / lengths, length.least + choice % lengths};
    for (const TensorSpec& input : specs) {
      samples[i].inputs.push_back(RATEIO_TRY(generate(input, inputs, sizes, random)));
    }
  }
  return samples;
}

}  // namespace rateio::load
