#include "cluster/phrases.h"

#include <fmt/format.h>

#include "base/text.h"

namespace rateio::cluster {

std::string cards_text(Amount amount, std::string_view model) {
  return fmt::format("{} {}{}card{}", to_string(amount), printable(model), model.empty() ? "" : " ",
                     amount == kOneCard ? "" : "s");
}

std::string count_text(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string span_text(Duration span) {
  const double seconds = to_seconds(span);
  if (seconds < 120) return fmt::format("{:.0f} s", seconds);
  if (seconds < 2 * 3600) return fmt::format("{:.0f} min", seconds / 60);
  if (seconds < 48 * 3600) return fmt::format("{:.1f} h", seconds / 3600);
  return fmt::format("{:.1f} d", seconds / (24 * 3600));
}

std::string mib_text(uint32_t mib) {
  if (mib < 1024 || mib % 256 != 0) return fmt::format("{} MiB", mib);
  return fmt::format("{} GiB", mib / 1024.0);
}

std::string percent_text(uint32_t milli) { return fmt::format("{}%", milli / 10.0); }

std::string cpu_text(uint32_t milli) {
  return fmt::format("{} CPU{}", milli / 1000.0, milli == 1000 ? "" : "s");
}

}  // namespace rateio::cluster
