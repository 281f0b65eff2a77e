#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "base/buffer.h"
#include "base/data_type.h"
#include "base/error.h"

namespace rateio {

using Shape = std::vector<int64_t>;

inline constexpr size_t kMaxRank = 32;
inline constexpr int64_t kMaxElements = int64_t{1} << 32;

// "[2,16]"
std::string to_string(const Shape& shape);

// Refuses a negative dimension and a shape beyond the limits above.
Result<size_t> count_elements(const Shape& shape);

// Elements in row-major order, little-endian, and not necessarily aligned. Each element of a kBytes
// tensor is a 4-byte length and then that many bytes, as on the wire.
struct Tensor {
  std::string name;
  DataType type = DataType::kFp32;
  Shape shape;
  Buffer data;
};

// A tensor from outside: refused unless `data` holds exactly the elements that `shape` promises.
Result<Tensor> make_tensor(std::string name, DataType type, Shape shape, Buffer data);

template <typename T>
T load_element(std::string_view data, size_t index) {
  T value;
  std::memcpy(&value, &data[index * sizeof(T)], sizeof(T));
  return value;
}

template <typename T>
void store_element(char* data, size_t index, T value) {
  std::memcpy(data + index * sizeof(T), &value, sizeof(T));
}

// Adds one element to the data of a kBytes tensor.
void append_string(std::string& data, std::string_view element);

// Removes the first element from the data of a well-formed kBytes tensor, and returns it.
std::string_view take_string(std::string_view& data);

}  // namespace rateio
