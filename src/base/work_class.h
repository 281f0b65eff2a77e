#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace rateio {

// Who yields to whom. A lower value is a higher class.
enum class Class : uint8_t { kOnline, kBatch, kExperiment };

inline constexpr size_t kClassCount = 3;

// "online", "batch" or "experiment".
std::string_view to_string(Class rank);

// In any letter case.
std::optional<Class> parse_class(std::string_view name);

}  // namespace rateio
