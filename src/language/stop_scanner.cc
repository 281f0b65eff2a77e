#include "language/stop_scanner.h"

#include <algorithm>
#include <utility>

namespace rateio::language {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

// Zero for a byte that starts no character.
size_t length_of(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  if (lead < 0xE0) return 2;
  return lead < 0xF0 ? 3 : 4;
}

bool continues(std::string_view begun, unsigned char byte) {
  if ((byte & 0xC0) != 0x80) return false;
  if (begun.size() > 1) return true;
  // Overlong forms, surrogates, and what is beyond Unicode.
  switch (static_cast<unsigned char>(begun.front())) {
    case 0xE0:
      return byte >= 0xA0;
    case 0xED:
      return byte < 0xA0;
    case 0xF0:
      return byte >= 0x90;
    case 0xF4:
      return byte < 0x90;
    default:
      return true;
  }
}

}  // namespace

std::string StopScanner::add(std::string_view bytes) {
  for (const char byte : bytes) {
    if (!unfinished_.empty() && !continues(unfinished_, byte)) {
      held_ += kReplacement;
      unfinished_.clear();
    }
    unfinished_ += byte;
    const size_t length = length_of(unfinished_.front());
    if (unfinished_.size() < length) continue;
    held_ += length == 0 ? kReplacement : unfinished_;
    unfinished_.clear();
  }
  return release();
}

std::string StopScanner::release() {
  // The stop that is complete first counts, and of those the longest.
  std::pair first(std::string::npos, std::string::npos);
  for (const std::string& stop : stops_) {
    const size_t at = held_.find(stop);
    if (at != std::string::npos) first = std::min(first, {at + stop.size(), at});
  }
  if (first.second != std::string::npos) {
    has_stopped_ = true;
    unfinished_.clear();
    return std::exchange(held_, {}).substr(0, first.second);
  }
  const auto begins_a_stop = [&](std::string_view tail) {
    return std::ranges::any_of(stops_, [&](const auto& stop) { return stop.starts_with(tail); });
  };
  size_t safe = 0;
  while (safe < held_.size() && !begins_a_stop(std::string_view(held_).substr(safe))) ++safe;
  std::string text = held_.substr(0, safe);
  held_.erase(0, safe);
  return text;
}

std::string StopScanner::finish() {
  if (!std::exchange(unfinished_, {}).empty()) held_ += kReplacement;
  const std::string text = release();
  return text + std::exchange(held_, {});
}

}  // namespace rateio::language
