#pragma once

#include <functional>

#include "config/setting.h"
#include "load/scenario.h"

namespace rateio::load {

// Finds a setting by its key, whether in a file or among flags. Null if it was not given.
using Keys = std::function<const config::Setting*(std::string_view)>;

// `whole` is what an error about a missing key points at. An empty `name` becomes the model's.
Result<Stream> read_stream(std::string name, const config::Setting& whole, const Keys& keys);

inline constexpr Bytes kLargestInputsFile = mebibytes(256);

// Refuses each of `others` that stands beside `key`.
Result<> exclude(const Keys& keys, std::string_view key, config::Words others);

// A number or a range, from 1 to `most`. None for a null setting.
Result<std::optional<Range<int64_t>>> read_sizes(const config::Setting* setting, int64_t most);

// The two ends of "4..20", or twice the same for "16".
std::pair<std::string_view, std::string_view> split_range(std::string_view text);

}  // namespace rateio::load
