// Where a key is kept. No error here holds a key, even one that was pasted in the wrong place.
#pragma once

#include "config/setting.h"

namespace rateio::config {

struct KeySource {
  // "env", "file" or "sha256".
  std::string scheme;
  std::string argument;
};

Result<KeySource> read_key_source(const Setting& item);

// Fails unless it could be sent as a key. An error starts with `holder`.
Result<std::string> check_key(std::string_view key, std::string_view holder);

// The key itself. Requires "env" or "file".
Result<std::string> read_secret(const KeySource& source, const std::filesystem::path& folder);

}  // namespace rateio::config
