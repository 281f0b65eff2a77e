#include "backend/padding.h"

#include <algorithm>
#include <functional>

namespace rateio::backend {
namespace {

bool has_wholly_masked_row(const Tensor& mask, std::string_view fill) {
  const std::string_view data = mask.data.view();
  const size_t row_size = data.size() / mask.shape.front();
  for (size_t start = 0; start < data.size(); start += row_size) {
    std::string_view row = data.substr(start, row_size);
    while (row.starts_with(fill)) row.remove_prefix(fill.size());
    if (row.empty()) return true;
  }
  return false;
}

size_t elements_after(const Shape& shape, size_t axis) {
  return std::ranges::fold_left(std::span(shape).subspan(axis + 1), size_t{1}, std::multiplies());
}

// Reads one shape in order and writes another, since strings cannot be found by index.
struct Resizer {
  DataType type;
  const Shape& from;
  const Shape& to;
  // The last axis along which they may differ.
  size_t last;
  std::string_view fill;
  bool left;
  std::string_view rest;
  std::string& out;

  void copy(size_t axis) {
    if (left) make_up_difference(axis);
    const auto common = static_cast<size_t>(std::min(from[axis], to[axis]));
    if (axis == last) {
      out += take(common * elements_after(from, axis));
    } else {
      for (size_t i = 0; i < common; ++i) copy(axis + 1);
    }
    if (!left) make_up_difference(axis);
  }

  void make_up_difference(size_t axis) {
    if (from[axis] >= to[axis]) {
      take((from[axis] - to[axis]) * elements_after(from, axis));
      return;
    }
    for (size_t n = (to[axis] - from[axis]) * elements_after(to, axis); n > 0; --n) out += fill;
  }

  std::string_view take(size_t count) {
    const std::string_view before = rest;
    if (type == DataType::kBytes) {
      for (size_t i = 0; i < count; ++i) take_string(rest);
    } else {
      rest.remove_prefix(count * element_size(type));
    }
    return before.substr(0, before.size() - rest.size());
  }
};

}  // namespace

std::optional<int64_t> length_of(const Padding& padding, std::span<const Tensor> inputs) {
  // It leaves an optional input out.
  if (inputs.size() != padding.inputs.size()) return std::nullopt;
  std::optional<int64_t> length;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Padding::Rule& rule = padding.inputs[i];
    const Tensor& input = inputs[i];
    if (rule.axes.empty()) continue;
    if (input.data.empty()) return std::nullopt;
    for (const uint32_t axis : rule.axes) {
      if (axis >= input.shape.size() || (length && length != input.shape[axis])) {
        return std::nullopt;
      }
      length = input.shape[axis];
    }
    if (rule.is_mask && has_wholly_masked_row(input, rule.fill)) return std::nullopt;
  }
  return length;
}

Shape with_length(Shape shape, std::span<const uint32_t> axes, int64_t length) {
  for (const uint32_t axis : axes) shape[axis] = length;
  return shape;
}

void append_resized(std::string& out, const Tensor& tensor, const Padding::Rule& rule,
                    int64_t length, bool left) {
  const Shape shape = with_length(tensor.shape, rule.axes, length);
  if (shape == tensor.shape) {
    out += tensor.data.view();
  } else if (!tensor.data.empty()) {
    const size_t last = std::ranges::max(rule.axes);
    Resizer{tensor.type, tensor.shape, shape, last, rule.fill, left, tensor.data.view(), out}.copy(
        0);
  }
}

}  // namespace rateio::backend
