// Reads what was typed after a flag, as the config reads a value. None where it was not given.
#pragma once

#include "cli/command.h"
#include "config/setting.h"

namespace rateio::cli {

template <typename T>
Result<std::optional<T>> read_flag(const Given& given, std::string_view flag, const auto& read) {
  if (!given.has(flag)) return std::nullopt;
  std::error_code ignored;
  return RATEIO_TRY(config::read_flag_value(std::string(flag), *given.one(flag), read,
                                            std::filesystem::current_path(ignored)));
}

inline Result<std::optional<uint32_t>> read_count(const Given& given, std::string_view flag,
                                                  uint32_t least, uint32_t most) {
  return read_flag<uint32_t>(
      given, flag, [&](const config::Setting& setting) { return setting.integer(least, most); });
}

}  // namespace rateio::cli
