// The words that operators type: names, numbers and paths.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"

namespace rateio::config {

inline constexpr size_t kLongestName = 255;

// For a model, a tenant or a device. The error states the rule, and does not repeat the name.
Result<> check_name(std::string_view name);

// `; did you mean "slo"?`, or nothing if no candidate is close.
std::string suggestion(std::string_view word, std::span<const std::string_view> candidates);

// Decimal digits and nothing else.
std::optional<int64_t> parse_digits(std::string_view text);

// An absolute path. "~/" is the home folder, and a relative path starts from the absolute `folder`.
Result<std::filesystem::path> resolve_path(std::string_view text,
                                           const std::filesystem::path& folder);

// Without the space around it. Empty when it is not set.
std::string environment_variable(const std::string& name);

}  // namespace rateio::config
