// Reads the commonest form of a float in JSON with no branch on its length, which a processor
// cannot predict.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace rateio::wire {

// The float nearest to `text`, where that is 1 to 7 digits, a point, and 1 to 24 digits. Nothing
// for any other text, and for the rare one that is too near the middle of two floats to tell.
// Requires 32 readable bytes from the start of `text`, however short it is.
inline std::optional<float> read_plain_float(std::string_view text) {
  // Eight characters, each digit as its value. The first is the lowest byte.
  const auto digits_at = [&](size_t place) {
    uint64_t word = 0;
    std::memcpy(&word, text.begin() + place, sizeof(word));
    return word ^ 0x3030'3030'3030'3030;
  };
  const auto non_digits = [](uint64_t word) {
    return ((word + 0x7676'7676'7676'7676) | word) & 0x8080'8080'8080'8080;
  };
  const auto value_of = [](uint64_t ones) {
    const uint64_t twos = (ones * 10 + (ones >> 8)) & 0x00FF'00FF'00FF'00FF;
    const uint64_t fours = (twos * 100 + (twos >> 16)) & 0x0000'FFFF'0000'FFFF;
    return static_cast<double>(static_cast<uint32_t>(fours * 10'000 + (fours >> 32)));
  };

  const uint64_t whole = digits_at(0);
  const int point = std::countr_zero(non_digits(whole)) / 8;
  const int64_t decimals = std::ssize(text) - point - 1;
  if (point < 1 || point > 7 || decimals < 1 || decimals > 24 || text[point] != '.') {
    return std::nullopt;
  }
  // JSON allows no leading zero.
  uint64_t faults = uint64_t{point > 1} & uint64_t{text.front() == '0'};
  const auto eight_decimals = [&](int skipped) {
    const int64_t half_width = 4 * std::clamp<int64_t>(decimals - skipped, 0, 8);
    const uint64_t word =
        digits_at(point + 1 + skipped) & ~(UINT64_MAX << half_width << half_width);
    faults |= non_digits(word);
    return value_of(word);
  };
  const double near = value_of(whole << (64 - 8 * point)) + eight_decimals(0) * 1e-8 +
                      eight_decimals(8) * 1e-16 + eight_decimals(16) * 1e-24;

  // That is within a few of a double's last places, so it rounds as the exact value does unless the
  // 29 bits that a float lacks are about a half.
  constexpr uint64_t kHalf = uint64_t{1} << 28;
  constexpr uint64_t kDoubt = 16;
  const bool is_doubtful =
      (std::bit_cast<uint64_t>(near) - kHalf + kDoubt) % (2 * kHalf) <= 2 * kDoubt;
  if (faults != 0 || is_doubtful) return std::nullopt;
  return static_cast<float>(near);
}

}  // namespace rateio::wire
