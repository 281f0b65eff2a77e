// Which column of an nvidia-smi log is which.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rateio::plan::advise::sources {

enum class Field : uint8_t {
  kTime,
  kHost,
  kUuid,
  kIndex,
  kBus,
  kSerial,
  kProduct,
  kCount,
  kMigMode,
  kCompute,
  kUsed,
  kFree,
  kReserved,
  kTotal,
};
inline constexpr size_t kFields = 14;

struct Layout {
  size_t columns = 0;
  std::array<std::optional<size_t>, kFields> places;
  // In MiB, for a cell of memory that has none.
  std::array<double, kFields> units{};

  bool has(Field field) const { return places[static_cast<size_t>(field)].has_value(); }
  bool has_use() const { return has(Field::kCompute) || has(Field::kUsed) || has(Field::kFree); }
  bool tells_cards_apart() const {
    return has(Field::kUuid) || has(Field::kIndex) || has(Field::kBus) || has(Field::kSerial);
  }
};

// Letter case and punctuation do not matter. Of two columns with one name, the first counts.
Layout read_header(std::span<const std::string_view> names);

// For --columns, from the first rows of a log that has no header. "-" is a column of no use.
std::string guess_columns(const std::vector<std::vector<std::string>>& rows);

}  // namespace rateio::plan::advise::sources
