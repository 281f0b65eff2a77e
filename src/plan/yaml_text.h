#pragma once

#include <string>
#include <string_view>

namespace rateio::plan {

// In quotes, so that a name such as "no" or "123" stays a name. As in JSON, but for what YAML takes
// for a line's end or does not allow.
std::string yaml_text(std::string_view text);

}  // namespace rateio::plan
