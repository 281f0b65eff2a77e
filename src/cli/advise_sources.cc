#include "cli/advise_sources.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/text.h"
#include "cli/flag_value.h"
#include "cli/prometheus_flags.h"
#include "plan/advise/sources/assemble.h"
#include "plan/advise/sources/files.h"
#include "plan/advise/sources/live.h"
#include "plan/advise/sources/log_columns.h"

namespace rateio::cli {
namespace {

namespace sources = plan::advise::sources;
using sources::Seconds;

// Whole seconds, which may also be written in days or weeks.
Result<std::optional<Seconds>> read_span(const Given& given, std::string_view flag,
                                         std::chrono::days most) {
  if (!given.has(flag)) return std::nullopt;
  const std::string text = lower(trim(*given.one(flag)));
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string_view unit = trim(std::string_view(text).substr(digits));
  int hours = 0;
  if (unit == "d" || unit == "day" || unit == "days") hours = 24;
  if (unit == "w" || unit == "week" || unit == "weeks") hours = 24 * 7;
  const Result<Duration> read = parse_duration(hours > 0 ? text.substr(0, digits) + "h" : text);
  const double seconds = read ? to_seconds(*read) * std::max(hours, 1) : 0;
  if (seconds < 1 || seconds > to_seconds(most) || seconds != std::round(seconds)) {
    return fail(Code::kInvalid,
                "{}: {} is not a time in whole seconds from 1s to {}d, such as 30s, 5m or 1d", flag,
                quote(*given.one(flag)), most.count());
  }
  return Seconds(std::llround(seconds));
}

Result<usage::Period> read_advised_period(const Given& given) {
  usage::Period period;
  for (const auto& [flag, end] :
       {std::pair{"--from", &usage::Period::from}, {"--to", &usage::Period::to}}) {
    if (!given.has(flag)) continue;
    const Result<usage::Period> date = usage::Calendar().parse_date(*given.one(flag));
    if (!date) return fail(Code::kInvalid, "{}: {}", flag, date.error().message);
    period.*end = (*date).*end;
  }
  if (period.from >= period.to) return fail(Code::kInvalid, "--from must be before --to");
  if (given.has("--from") && given.has("--last")) {
    return fail(Code::kInvalid, "give --from or --last, not both");
  }
  return period;
}

Result<> read_log_terms(const Given& given, sources::Terms& terms) {
  if (std::optional<std::string> text = given.one("--columns")) {
    for (const auto name : std::views::split(*text, ',')) {
      terms.columns.emplace_back(trim(std::string_view(name)));
    }
    const std::vector<std::string_view> names(terms.columns.begin(), terms.columns.end());
    if (!sources::read_header(names).has_use()) {
      return fail(Code::kInvalid, "--columns must have utilization.gpu or memory.used");
    }
  }
  if (const auto order = given.one("--date-order")) {
    terms.date_order =
        order == "dmy" ? sources::DateOrder::kDayFirst : sources::DateOrder::kMonthFirst;
  }
  if (const auto scale = given.one("--utilization")) {
    terms.scale = scale == "percent" ? sources::Scale::kPercent : sources::Scale::kFraction;
  }
  terms.cards_a_poll = RATEIO_TRY(read_count(given, "--cards-a-poll", 1, 64));
  return {};
}

Result<sources::Terms> read_source_terms(const Given& given) {
  using std::chrono::days;
  sources::Terms terms{.card = printable(given.one("--card").value_or(""))};
  terms.step = RATEIO_TRY(read_span(given, "--step", days(1))).value_or(terms.step);
  terms.interval = RATEIO_TRY(read_span(given, "--interval", days(1)));
  terms.last = RATEIO_TRY(read_span(given, "--last", days(366)));
  terms.period = RATEIO_TRY(read_advised_period(given));
  RATEIO_TRY(read_matchers(given));
  for (const std::string& match : given.all("--match")) {
    std::string value = match.substr(match.find('=') + 1);
    if (value.size() > 1 && value.starts_with('"') && value.ends_with('"')) {
      value = value.substr(1, value.size() - 2);
    }
    terms.labels.emplace_back(match.substr(0, match.find('=')), value);
  }
  RATEIO_TRY(read_log_terms(given, terms));
  return terms;
}

// Gives the period both ends, on whole steps.
Result<> bound_period(const Given& given, sources::Terms& terms) {
  constexpr std::chrono::days kUsual{7};
  constexpr std::chrono::days kLongestByMinute{31};
  usage::Period& period = terms.period;
  period.to = std::min(period.to, std::chrono::floor<Seconds>(std::chrono::system_clock::now()));
  if (!given.has("--from")) period.from = period.to - terms.last.value_or(kUsual);
  if (period.from >= period.to) return fail(Code::kInvalid, "--from is in the future");
  if (!given.has("--step") && period.to - period.from > kLongestByMinute) {
    terms.step = std::chrono::minutes(5);
  }
  period.from -= period.from.time_since_epoch() % terms.step;
  period.to += (terms.step - period.to.time_since_epoch() % terms.step) % terms.step;
  if ((period.to - period.from) / terms.step <= sources::kMostSteps) return {};
  return fail(Code::kInvalid,
              "the period has more than the limit of {} steps; give a longer --step",
              sources::kMostSteps);
}

}  // namespace

std::vector<Option> advise_source_options() {
  std::vector<Option> options = {
      {"FILE", "FILE", "Saved queries, scrapes or nvidia-smi logs; or a folder, or -", {}, true}};
  std::ranges::move(prometheus_options(), std::back_inserter(options));
  std::ranges::find(options, "--prometheus", &Option::name)->help =
      "The Prometheus that scrapes dcgm-exporter or rateio agent";
  options.insert(
      options.end(),
      {{"--last", "TIME", "How much history, such as 14d; default 7d of Prometheus, all of files"},
       {"--from", "DATE", "The first day, such as 2026-01-31, or a time in UTC: 2026-01-31T14:00"},
       {"--to", "DATE", "The last day, or the time at which the history ends"},
       {"--step", "TIME", "Readings are summed up by this; default 1m"},
       {"--card", "MODEL", "What the cards are, where the input does not say"},
       {"--columns", "NAMES", "Of a log with no header, as given to --query-gpu"},
       {"--interval", "TIME", "Between scrapes or polls that have no times"},
       {"--date-order", "ORDER", "Of a log's dates such as 01/02/2026", {"dmy", "mdy"}},
       {"--utilization", "SCALE", "Of a log's figures with no % sign", {"percent", "fraction"}},
       {"--cards-a-poll", "N", "For a log of several cards that has no index or uuid"}});
  return options;
}

Result<plan::advise::History> read_history(const Given& given) {
  const bool is_live = given.has("--prometheus");
  if (!is_live && !given.has("FILE")) {
    return fail(Code::kInvalid, "give --prometheus URL, or files of metrics or nvidia-smi logs");
  }
  for (const Option& option : prometheus_options()) {
    if (!is_live && option.name != "--match" && given.has(option.name)) {
      return fail(Code::kInvalid, "{} needs --prometheus", option.name);
    }
  }
  sources::Terms terms = RATEIO_TRY(read_source_terms(given));
  if (is_live) RATEIO_TRY(bound_period(given, terms));
  sources::Recorder recorder(terms);
  RATEIO_TRY(sources::read_files(recorder, given.all("FILE")));
  if (is_live) {
    const usage::promql::Access access = RATEIO_TRY(read_prometheus_access(given));
    RATEIO_TRY(sources::read_prometheus(recorder, access, RATEIO_TRY(read_matchers(given))));
  }
  return sources::assemble(recorder);
}

}  // namespace rateio::cli
