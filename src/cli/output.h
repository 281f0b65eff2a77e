// Where a command's results go.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace rateio::cli {

// An error starts with `flag`.
Result<> write_file(std::string_view flag, const std::string& path, std::string_view text);
// So that a long run is not lost to a mistyped folder. It leaves the file as it was.
Result<> check_writable(std::string_view flag, const std::string& path);

// To standard output. False, and logged, if not all of it went: half must not pass for a whole.
bool print_report(std::string_view text);

}  // namespace rateio::cli
