#include "base/units.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/text.h"

namespace rateio {
namespace {

struct Unit {
  std::string_view name;
  double size;
};

constexpr auto kTimeUnits = std::to_array<Unit>({
    {"ns", 1},     {"us", 1e3},      {"µs", 1e3},          {"μs", 1e3},
    {"ms", 1e6},   {"msec", 1e6},    {"millisecond", 1e6}, {"milliseconds", 1e6},
    {"s", 1e9},    {"sec", 1e9},     {"second", 1e9},      {"seconds", 1e9},
    {"m", 60e9},   {"min", 60e9},    {"minute", 60e9},     {"minutes", 60e9},
    {"h", 3600e9}, {"hour", 3600e9}, {"hours", 3600e9},
});

constexpr auto kByteUnits = std::to_array<Unit>({
    {"", 1},
    {"b", 1},
    {"k", 1e3},
    {"kb", 1e3},
    {"m", 1e6},
    {"mb", 1e6},
    {"g", 1e9},
    {"gb", 1e9},
    {"t", 1e12},
    {"tb", 1e12},
    {"ki", 0x1p10},
    {"kib", 0x1p10},
    {"mi", 0x1p20},
    {"mib", 0x1p20},
    {"gi", 0x1p30},
    {"gib", 0x1p30},
    {"ti", 0x1p40},
    {"tib", 0x1p40},
});

// A number and a unit, in the smallest of `units`, if it lies between 0 and `most`.
std::optional<double> parse_quantity(std::string_view text, std::span<const Unit> units,
                                     double most) {
  text = trim(text);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc()) return std::nullopt;
  const auto unit = std::ranges::find(units, lower(trim({end, text.end()})), &Unit::name);
  if (unit == units.end()) return std::nullopt;
  const double value = std::round(number * unit->size);
  if (value >= 0 && value <= most) return value;
  return std::nullopt;
}

// `value` in the largest of `units` (listed from the smallest) that it fills, to three digits.
std::string in_best_unit(double value, std::initializer_list<Unit> units) {
  Unit best = *units.begin();
  for (const Unit& unit : units) {
    if (value >= unit.size) best = unit;
  }
  value /= best.size;
  return value >= 100 ? fmt::format("{:.0f} {}", value, best.name)
                      : fmt::format("{:.3g} {}", value, best.name);
}

}  // namespace

Result<Duration> parse_duration(std::string_view text) {
  const auto value =
      parse_quantity(text, kTimeUnits, static_cast<double>(kLongestDuration.count()));
  if (!value) {
    return fail(Code::kInvalid,
                "{} is not a duration; write a number and a unit (us, ms, s, min or h), such as "
                "50ms or 1.5s, of at most a year",
                quote(text));
  }
  return Duration(static_cast<int64_t>(*value));
}

Result<Bytes> parse_bytes(std::string_view text) {
  const auto value = parse_quantity(text, kByteUnits, 0x1p60);
  if (!value) {
    return fail(Code::kInvalid,
                "{} is not a size; write a number and a unit, such as 64MiB or 1.5GB", quote(text));
  }
  return Bytes{static_cast<uint64_t>(*value)};
}

std::string to_string(Duration duration) {
  return in_best_unit(static_cast<double>(duration.count()),
                      {{"us", 1e3}, {"ms", 1e6}, {"s", 1e9}});
}

std::string to_string(Bytes bytes) {
  return in_best_unit(static_cast<double>(bytes.count),
                      {{"bytes", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}});
}

}  // namespace rateio
