// Small files that people write, however their editor saved them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/units.h"

namespace rateio::config {

inline constexpr Bytes kLargestTextFile = mebibytes(1);

// Turns UTF-16 and UTF-32 into UTF-8, drops the byte-order mark, and ends every line with "\n".
// Bytes of an 8-bit encoding pass as they are. An error is a predicate: "is not a text file".
Result<std::string> decode_text(std::string_view bytes);

// Also reads pipes. An error starts with the path, and holds nothing of the contents.
Result<std::string> read_text_file(const std::filesystem::path& path,
                                   Bytes limit = kLargestTextFile);

}  // namespace rateio::config
