#include "base/data_type.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/text.h"

namespace rateio {
namespace {

constexpr auto kNames =
    std::to_array<std::string_view>({"BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16",
                                     "INT32", "INT64", "FP16", "FP32", "FP64", "BYTES", "BF16"});

}  // namespace

std::string_view to_string(DataType type) { return kNames.at(static_cast<size_t>(type) - 1); }

std::optional<DataType> parse_data_type(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kNames, [&](std::string_view known) { return equal_ignoring_case(known, name); });
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DataType>(found - kNames.begin() + 1);
}

size_t element_size(DataType type) {
  if (type == DataType::kBytes) return 0;
  return visit_element(type, [](auto element) { return sizeof(element); });
}

Fp16::Fp16(double value) : bits(std::bit_cast<uint16_t>(static_cast<_Float16>(value))) {}

Fp16::operator double() const { return static_cast<double>(std::bit_cast<_Float16>(bits)); }

Bf16::Bf16(double value) {
  // A bfloat16 is the upper half of a float.
  const auto wide = std::bit_cast<uint32_t>(static_cast<float>(value));
  bits = std::isnan(value) ? 0x7FC0 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
}

Bf16::operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace rateio
