#pragma once

#include <filesystem>
#include <string_view>

#include "load/arrivals.h"

namespace rateio::load {

inline constexpr Bytes kLargestTraceFile = mebibytes(256);

// Where a name is empty, the column is one with a usual name, or for times else the first.
struct TraceColumns {
  std::string time;
  std::string prompt_tokens;
  std::string output_tokens;
};

struct TokenColumn {
  // One for each of the times, or none. A zero in the file is 1 here.
  std::vector<uint32_t> counts;
  // Why it could not be read. That is an error only to a stream that uses it.
  std::string fault;
};

struct Recording {
  Trace times;
  TokenColumn prompt_tokens;
  TokenColumn output_tokens;
};

// Reads a request from each row of a CSV file. An error or a fault starts with `name`.
Result<Recording> parse_trace(std::string_view text, std::string_view name,
                              const TraceColumns& columns);

Result<Recording> read_trace(const std::filesystem::path& path, const TraceColumns& columns);

}  // namespace rateio::load
