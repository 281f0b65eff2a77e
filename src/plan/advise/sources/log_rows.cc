#include "plan/advise/sources/log_rows.h"

#include <fmt/format.h>

#include <algorithm>

namespace rateio::plan::advise::sources {
namespace {

constexpr size_t kRowsToCountCards = 256;
constexpr uint32_t kMostCardsFound = 16;

// The gap between polls, if every `cards`th gap is long and the rest are short.
std::optional<double> gap_between_polls(const std::vector<double>& gaps, size_t cards) {
  std::vector<double> between;
  for (size_t i = cards - 1; i < gaps.size(); i += cards) between.push_back(gaps[i]);
  if (between.empty()) return std::nullopt;
  std::ranges::sort(between);
  const double usual = between[between.size() / 2];
  size_t misfits = 0;
  for (size_t i = 0; i < gaps.size(); ++i) {
    misfits += (gaps[i] > usual / 2) != (i % cards == cards - 1) ? 1 : 0;
  }
  if (usual <= 0 || misfits * 5 > between.size()) return std::nullopt;
  return usual;
}

}  // namespace

Result<> LogRows::learn(const LogRow& row) {
  if (row.time && row.time->day_first != row.time->month_first) {
    doubts_order_ = true;
    if (!order_ && std::isnan(row.time->day_first)) order_ = DateOrder::kMonthFirst;
    if (!order_ && std::isnan(row.time->month_first)) order_ = DateOrder::kDayFirst;
  }
  // nvidia-smi writes whole percents.
  if (const auto [number, has_sign] = row.compute; !has_sign && number > 0) {
    doubts_scale_ = true;
    if (!scale_ && number != 1) scale_ = number < 1 ? Scale::kFraction : Scale::kPercent;
    if (scale_ == Scale::kFraction && number > 1) {
      return fail(Code::kInvalid,
                  "utilization.gpu is {} in one row, so it is no fraction of 1; if all are "
                  "percents, give --utilization percent",
                  number);
    }
  }
  doubts_poll_ |= !row.card->is_one;
  return {};
}

Result<> LogRows::add(const LogRow& row) {
  RATEIO_TRY(learn(row));
  const bool is_in_doubt = (doubts_order_ && !order_) || (doubts_scale_ && !scale_) ||
                           (doubts_poll_ && !poll_ && held_.size() < kRowsToCountCards);
  if (!is_in_doubt && held_.empty()) return record(row);
  held_.push_back(row);
  return is_in_doubt && held_.size() < kMostRowsInDoubt ? Result<>() : release();
}

// A log goes on from day to day, and does not jump a month each midnight.
Result<> LogRows::settle_order() {
  const auto span = [&](double LogTime::* order) {
    const auto [least, most] = std::ranges::minmax(
        held_, {}, [&](const LogRow& row) { return row.time.value_or(*held_[0].time).*order; });
    return (*most.time).*order - (*least.time).*order;
  };
  order_ = hinted_order_;
  if (std::ranges::all_of(held_, [](const LogRow& row) { return row.time.has_value(); })) {
    const double by_day = span(&LogTime::day_first);
    const double by_month = span(&LogTime::month_first);
    if (by_day * 5 < by_month) order_ = DateOrder::kDayFirst;
    if (by_month * 5 < by_day) order_ = DateOrder::kMonthFirst;
  }
  if (order_) return {};
  return fail(Code::kInvalid,
              "its dates can be read with the day or the month first; give --date-order dmy or "
              "--date-order mdy");
}

void LogRows::count_cards() {
  const LogCard* host = held_.front().card;
  poll_ = recorder_.terms.cards_a_poll ? recorder_.terms.cards_a_poll : host->count;
  if (poll_) return;
  poll_ = 1;
  std::vector<double> times;
  for (const LogRow& row : held_) {
    if (row.card != host || !row.time || times.size() == kRowsToCountCards) continue;
    times.push_back(order_ == DateOrder::kMonthFirst ? row.time->month_first : row.time->day_first);
  }
  std::vector<double> gaps;
  for (size_t i = 1; i < times.size(); ++i) gaps.push_back(std::abs(times[i] - times[i - 1]));
  if (std::ranges::all_of(times, [](double time) { return std::fmod(time, 60) == 0; })) {
    may_mix_cards_ = times.empty() ? held_.size() > 1 : std::ranges::contains(gaps, 0.);
    return;
  }
  if (times.size() <= kMostCardsFound && std::abs(times.back() - times.front()) < 0.5) {
    poll_ = times.size();
    return;
  }
  for (uint32_t cards = 2; cards <= kMostCardsFound; ++cards) {
    if (const std::optional<double> gap = gap_between_polls(gaps, cards)) {
      poll_ = cards;
      poll_gap_ = *gap / 2;
      return;
    }
  }
}

Result<> LogRows::release() {
  if (doubts_order_ && !order_) RATEIO_TRY(settle_order());
  if (doubts_scale_ && !scale_) {
    return fail(Code::kInvalid,
                "utilization.gpu is only ever 0 or 1, and 1 can be 1% or 100%; give --utilization "
                "percent or --utilization fraction");
  }
  if (doubts_poll_ && !poll_) count_cards();
  for (const LogRow& row : std::exchange(held_, {})) RATEIO_TRY(record(row));
  return {};
}

// NaN for a row that has none.
Result<double> LogRows::time_of(const LogRow& row) {
  if (!row.time) return NAN;
  const double time =
      order_ == DateOrder::kMonthFirst ? row.time->month_first : row.time->day_first;
  if (std::isnan(time)) {
    return fail(Code::kInvalid, "a date does not exist with the {} first, as {}",
                order_ == DateOrder::kMonthFirst ? "month" : "day",
                recorder_.terms.date_order ? "--date-order has it" : "earlier ones are written");
  }
  const double cycle = row.time->cycle;
  if (cycle == 0) return time;
  // It starts far from zero, since rows may go back in time.
  constexpr double kYear = 365 * 86'400;
  clock_ = std::isnan(clock_) ? time + kYear : clock_ + std::remainder(time - clock_, cycle);
  return clock_;
}

Result<Channel> LogRows::channel_of(LogCard& card, double time) {
  const uint32_t cards = card.is_one ? 1 : poll_.value_or(1);
  // So that a lost row does not shift all that follow.
  if (std::abs(time - std::exchange(card.last_time, time)) > poll_gap_) {
    card.rows = (card.rows + cards - 1) / cards * cards;
  }
  const auto place = static_cast<uint32_t>(card.rows++ % cards);
  while (card.channels.size() <= place) {
    Card own = card.card;
    if (!card.is_one) {
      own.index = card.channels.size();
      own.id = fmt::format("{}/{}", own.node, *own.index);
    }
    const uint32_t number = RATEIO_TRY(recorder_.card(own));
    card.channels.push_back({RATEIO_TRY(recorder_.readings({number, Tool::kLog})), number});
  }
  return card.channels[place];
}

Result<> LogRows::record(const LogRow& row) {
  double time = RATEIO_TRY(time_of(row));
  Channel channel = RATEIO_TRY(channel_of(*row.card, time));
  if (!row.time) {
    const size_t polls = (row.card->rows - 1) / row.card->channels.size();
    if (polls > 0 && !recorder_.terms.interval) {
      return fail(Code::kInvalid,
                  "it has no timestamp column; give the time between polls, such as --interval 5s");
    }
    time = to_seconds(recorder_.terms.interval.value_or(Seconds(0))) * static_cast<double>(polls);
  }
  const auto add = [&](Measure measure, double value) {
    channel.measure = measure;
    recorder_.add(channel, time, value, row.time && row.time->cycle == 0);
  };
  const bool is_fraction = !row.compute.has_sign && scale_ == Scale::kFraction;
  add(Measure::kCompute, row.compute.number * (is_fraction ? 1000 : 10));
  const double reserved = std::isnan(row.reserved) ? 0 : row.reserved;
  add(Measure::kMemory, std::isnan(row.used) ? row.total - row.free - reserved : row.used);
  if (!std::isnan(row.total)) {
    add(Measure::kTotal, row.total);
  } else if (!std::isnan(row.free)) {
    add(Measure::kUsable, row.used + row.free + reserved);
  }
  return {};
}

}  // namespace rateio::plan::advise::sources
