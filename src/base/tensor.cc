#include "base/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"

namespace rateio {
namespace {

constexpr size_t kLengthPrefix = sizeof(uint32_t);

Result<> check_strings(std::string_view data, const Shape& shape, size_t expected) {
  size_t count = 0;
  for (; !data.empty(); ++count) {
    if (data.size() < kLengthPrefix ||
        load_element<uint32_t>(data, 0) > data.size() - kLengthPrefix) {
      return fail(Code::kInvalid,
                  "BYTES element {} is cut short; each is a 4-byte length and that many bytes",
                  count);
    }
    take_string(data);
  }
  if (count == expected) return {};
  return fail(Code::kInvalid, "shape {} needs {} elements but the data has {}", to_string(shape),
              expected, count);
}

Result<> check_data(DataType type, const Shape& shape, std::string_view data) {
  const size_t count = RATEIO_TRY(count_elements(shape));
  if (type == DataType::kBytes) return check_strings(data, shape, count);
  if (const size_t size = count * element_size(type); size != data.size()) {
    return fail(Code::kInvalid, "shape {} of {} needs {} bytes but the data has {}",
                to_string(shape), to_string(type), size, data.size());
  }
  if (type == DataType::kBool && std::ranges::any_of(data, [](char c) { return (c & ~1) != 0; })) {
    return fail(Code::kInvalid, "each byte of BOOL data must be 0 or 1");
  }
  return {};
}

}  // namespace

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

Result<size_t> count_elements(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return fail(Code::kInvalid, "its shape has {} dimensions; the limit is {}", shape.size(),
                kMaxRank);
  }
  // An empty tensor's other dimensions count too: a model may allocate by them.
  int64_t extent = 1;
  for (const int64_t dimension : shape) {
    if (dimension < 0) {
      return fail(Code::kInvalid, "shape {} has a negative dimension", to_string(shape));
    }
    if (dimension > kMaxElements / extent) {
      return fail(Code::kInvalid, "shape {} is too large: it overflows the limit of {} elements",
                  to_string(shape), kMaxElements);
    }
    extent *= std::max<int64_t>(dimension, 1);
  }
  return std::ranges::contains(shape, 0) ? 0 : extent;
}

Result<Tensor> make_tensor(std::string name, DataType type, Shape shape, Buffer data) {
  if (const Result<> checked = check_data(type, shape, data.view()); !checked) {
    return fail(Code::kInvalid, "input {}: {}", quote(name), checked.error().message);
  }
  return Tensor{std::move(name), type, std::move(shape), std::move(data)};
}

void append_string(std::string& data, std::string_view element) {
  data.resize(data.size() + kLengthPrefix);
  store_element(&data[data.size() - kLengthPrefix], 0, static_cast<uint32_t>(element.size()));
  data += element;
}

std::string_view take_string(std::string_view& data) {
  const std::string_view element = data.substr(kLengthPrefix, load_element<uint32_t>(data, 0));
  data.remove_prefix(kLengthPrefix + element.size());
  return element;
}

}  // namespace rateio
