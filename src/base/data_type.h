#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/check.h"

namespace rateio {

// The protocol's element types, numbered as in Triton's model config.
enum class DataType {
  kBool = 1,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFp16,
  kFp32,
  kFp64,
  kBytes,
  kBf16,
};

// As the protocol spells it: "FP32".
std::string_view to_string(DataType type);
std::optional<DataType> parse_data_type(std::string_view name);

// Zero for kBytes, whose elements vary in size.
size_t element_size(DataType type);

// The two 16-bit floats. Conversion rounds to the nearest, and ties to even.
struct Fp16 {
  Fp16() = default;
  explicit Fp16(double value);
  explicit operator double() const;
  uint16_t bits;
};

struct Bf16 {
  Bf16() = default;
  explicit Bf16(double value);
  explicit operator double() const;
  uint16_t bits;
};

// Calls `visit(T{})` with the C++ type of an element. Requires a type other than kBytes.
template <typename Visit>
decltype(auto) visit_element(DataType type, Visit visit) {
  switch (type) {
    case DataType::kBool:
      return visit(bool{});
    case DataType::kUint8:
      return visit(uint8_t{});
    case DataType::kUint16:
      return visit(uint16_t{});
    case DataType::kUint32:
      return visit(uint32_t{});
    case DataType::kUint64:
      return visit(uint64_t{});
    case DataType::kInt8:
      return visit(int8_t{});
    case DataType::kInt16:
      return visit(int16_t{});
    case DataType::kInt32:
      return visit(int32_t{});
    case DataType::kInt64:
      return visit(int64_t{});
    case DataType::kFp16:
      return visit(Fp16{});
    case DataType::kBf16:
      return visit(Bf16{});
    case DataType::kFp32:
      return visit(float{});
    case DataType::kFp64:
      return visit(double{});
    case DataType::kBytes:
      break;
  }
  check_failed("type != DataType::kBytes");
}

}  // namespace rateio
