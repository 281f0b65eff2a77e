#include "api/kserve/classification.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "base/units.h"

namespace rateio::api::kserve {
namespace {

// Classes are ranked and written on a connection's thread, outside any lane.
constexpr size_t kMostValuesRanked = size_t{1} << 24;
constexpr size_t kMostClasses = size_t{1} << 20;
constexpr Bytes kLargestClassification = mebibytes(64);

template <typename T>
auto number_at(std::string_view data, size_t index) {
  if constexpr (std::is_integral_v<T>) {
    return load_element<T>(data, index);
  } else {
    return static_cast<double>(load_element<T>(data, index));
  }
}

// What depends on the type, so that the sorting is compiled once.
struct Values {
  bool (*is_higher)(std::string_view row, uint32_t a, uint32_t b);
  std::string (*print)(std::string_view row, uint32_t index);
};

template <typename T>
bool is_higher(std::string_view row, uint32_t a, uint32_t b) {
  const auto first = number_at<T>(row, a);
  const auto second = number_at<T>(row, b);
  if constexpr (!std::is_integral_v<T>) {
    if (std::isnan(first) != std::isnan(second)) return std::isnan(second);
  }
  return first > second || (!(first < second) && a < b);
}

// As Triton prints it: a float has six decimals.
template <typename T>
std::string print_value(std::string_view row, uint32_t index) {
  if constexpr (std::is_integral_v<T>) {
    return std::to_string(number_at<T>(row, index));
  } else {
    return fmt::format("{:f}", number_at<T>(row, index));
  }
}

}  // namespace

Result<> check_classifiable(const TensorSpec& output) {
  if (output.type != DataType::kBytes && output.type != DataType::kBool) return {};
  return fail(Code::kInvalid, "output {} is {}, but classification needs numbers",
              quote(output.name), to_string(output.type));
}

Result<Tensor> classify(const Tensor& output, uint64_t count, bool has_rows,
                        std::span<const std::string> labels) {
  // A Python model's output need not be of the type that it declares.
  RATEIO_TRY(check_classifiable({output.name, output.type}));
  has_rows = has_rows && !output.shape.empty();
  const size_t elements = output.data.size() / element_size(output.type);
  const size_t rows = has_rows ? output.shape.front() : 1;
  const size_t row_size = rows > 0 ? elements / rows : 0;
  count = std::min<uint64_t>(count, row_size);
  const auto too_large = [&](std::string_view limit) {
    return fail(Code::kTooLarge,
                "the classification of output {} is over the limit of {}; ask for the tensor",
                quote(output.name), limit);
  };
  if (elements > kMostValuesRanked) return too_large(fmt::format("{} values", kMostValuesRanked));
  if (rows * count > kMostClasses) return too_large(fmt::format("{} classes", kMostClasses));
  const Values values = visit_element(
      output.type, []<typename T>(T) { return Values{is_higher<T>, print_value<T>}; });
  std::vector<uint32_t> order(row_size);
  std::string bytes;
  for (size_t i = 0; count > 0 && i < rows; ++i) {
    const std::string_view row = output.data.view().substr(i * (output.data.size() / rows));
    std::ranges::iota(order, 0);
    std::ranges::partial_sort(order, order.begin() + static_cast<ptrdiff_t>(count),
                              [&](uint32_t a, uint32_t b) { return values.is_higher(row, a, b); });
    for (const uint32_t index : std::span(order).first(count)) {
      std::string text = fmt::format("{}:{}", values.print(row, index), index);
      if (index < labels.size() && !labels[index].empty()) text += ':' + labels[index];
      append_string(bytes, text);
      if (bytes.size() > kLargestClassification.count) {
        return too_large(to_string(kLargestClassification));
      }
    }
  }
  Shape shape{static_cast<int64_t>(count)};
  if (has_rows) shape.insert(shape.begin(), output.shape.front());
  return Tensor{output.name, DataType::kBytes, std::move(shape), Buffer::adopt(std::move(bytes))};
}

}  // namespace rateio::api::kserve
