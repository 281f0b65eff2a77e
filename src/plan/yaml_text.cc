#include "plan/yaml_text.h"

#include <fmt/format.h>

#include "wire/json_text.h"

namespace rateio::plan {

std::string yaml_text(std::string_view text) {
  const std::string json = wire::json_text::text(text);
  std::string yaml;
  for (std::string_view rest = json; !rest.empty();) {
    const auto byte = [&](size_t at) { return static_cast<unsigned char>(rest[at]); };
    size_t length = 1;
    if (byte(0) == 0x7F || (byte(0) == 0xC2 && byte(1) < 0xA0)) {
      length = byte(0) == 0x7F ? 1 : 2;
      yaml += fmt::format("\\u{:04x}", byte(length - 1));
    } else if (rest.starts_with("\u2028") || rest.starts_with("\u2029")) {
      length = 3;
      yaml += rest.starts_with("\u2028") ? "\\u2028" : "\\u2029";
    } else {
      yaml += rest.front();
    }
    rest.remove_prefix(length);
  }
  return yaml;
}

}  // namespace rateio::plan
