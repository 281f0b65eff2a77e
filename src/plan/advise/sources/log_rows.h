// Settles what one row of a log cannot: the order of day and month, whether 1 is 1% or all, and
// which card a row is of where no column says.
#pragma once

#include <cmath>

#include "plan/advise/sources/log_cells.h"
#include "plan/advise/sources/recorder.h"

namespace rateio::plan::advise::sources {

// More than a spreadsheet holds, and only a spreadsheet leaves things in doubt for long.
inline constexpr size_t kMostRowsInDoubt = 1'100'000;

// A card of a log, or all of a host's where the rows do not tell them apart.
struct LogCard {
  Card card;
  bool is_one = true;
  std::optional<uint32_t> count;
  // By place in a poll.
  std::vector<Channel> channels;
  size_t rows = 0;
  double last_time = NAN;
};

struct LogRow {
  // Must outlive the LogRows.
  LogCard* card = nullptr;
  std::optional<LogTime> time;
  Percent compute{NAN, true};
  // In MiB.
  double used = NAN;
  double free = NAN;
  double reserved = NAN;
  double total = NAN;
};

// Holds rows back while anything is in doubt. An error is a whole clause, and names its flag.
class LogRows {
 public:
  explicit LogRows(Recorder& recorder)
      : recorder_(recorder), order_(recorder.terms.date_order), scale_(recorder.terms.scale) {}

  // Of the file's spelling: what to take if nothing else tells.
  void hint(DateOrder order) { hinted_order_ = order; }
  void assume(Scale scale) { scale_ = scale_.value_or(scale); }

  Result<> add(const LogRow& row);
  Result<> finish() { return release(); }

  // Several cards' rows could not be told from one card's.
  bool may_mix_cards() const { return may_mix_cards_; }

 private:
  Result<> learn(const LogRow& row);
  Result<> release();
  Result<> settle_order();
  void count_cards();
  Result<double> time_of(const LogRow& row);
  Result<Channel> channel_of(LogCard& card, double time);
  Result<> record(const LogRow& row);

  Recorder& recorder_;
  std::vector<LogRow> held_;
  std::optional<DateOrder> order_;
  std::optional<DateOrder> hinted_order_;
  std::optional<Scale> scale_;
  bool doubts_order_ = false;
  bool doubts_scale_ = false;
  // Rows of one poll, and a gap in seconds that only the next poll comes after.
  std::optional<uint32_t> poll_;
  double poll_gap_ = INFINITY;
  bool doubts_poll_ = false;
  bool may_mix_cards_ = false;
  // For a clock with no date.
  double clock_ = NAN;
};

}  // namespace rateio::plan::advise::sources
