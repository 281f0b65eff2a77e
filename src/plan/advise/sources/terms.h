// What the user says about the input, where it does not speak for itself.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "usage/calendar.h"

namespace rateio::plan::advise::sources {

using usage::Moment;
using Seconds = std::chrono::seconds;

enum class DateOrder : uint8_t { kDayFirst, kMonthFirst };
enum class Scale : uint8_t { kPercent, kFraction };

struct Terms {
  // The finest. A history gets a coarser one where its readings are further apart.
  Seconds step{60};
  usage::Period period;
  // Only this much, up to the last reading.
  std::optional<Seconds> last;
  // The labels that a card's series must have, with their values.
  std::vector<std::pair<std::string, std::string>> labels;
  // The product of cards that the input does not name.
  std::string card;
  // Between scrapes or polls that have no times.
  std::optional<Seconds> interval;

  // The rest are for logs of nvidia-smi. The columns are those of one that has no header.
  std::vector<std::string> columns;
  std::optional<DateOrder> date_order;
  std::optional<Scale> scale;
  std::optional<uint32_t> cards_a_poll;
};

}  // namespace rateio::plan::advise::sources
