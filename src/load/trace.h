#pragma once

#include <filesystem>
#include <string_view>

#include "load/arrivals.h"

namespace rateio::load {

inline constexpr Bytes kLargestTraceFile = mebibytes(256);

// Reads a request's time from each row of a CSV file: from `column`, or if that is empty from one
// named like a time, or else from the first. An error starts with `name`.
Result<Trace> parse_trace(std::string_view text, std::string_view name, std::string_view column);

Result<Trace> read_trace(const std::filesystem::path& path, std::string_view column);

}  // namespace rateio::load
