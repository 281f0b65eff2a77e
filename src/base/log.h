// Lines for the operator, on standard error. Safe from any thread. Never log a key or a payload.
#pragma once

#include <fmt/base.h>

namespace rateio::log {

enum class Level { kInfo, kWarning, kError };

// From now on each line is a JSON object, or plain text as at first.
void use_json(bool is_json);

void write(Level level, fmt::string_view format, fmt::format_args args);

template <typename... Args>
void info(fmt::format_string<const Args&...> format, const Args&... args) {
  write(Level::kInfo, format.get(), fmt::make_format_args(args...));
}

template <typename... Args>
void warning(fmt::format_string<const Args&...> format, const Args&... args) {
  write(Level::kWarning, format.get(), fmt::make_format_args(args...));
}

template <typename... Args>
void error(fmt::format_string<const Args&...> format, const Args&... args) {
  write(Level::kError, format.get(), fmt::make_format_args(args...));
}

}  // namespace rateio::log
