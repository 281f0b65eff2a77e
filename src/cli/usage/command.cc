// `rateio usage`: which records, which period, and which lines.
#include "cli/command.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "cli/output.h"
#include "cli/prometheus_flags.h"
#include "cli/usage/ledgers.h"
#include "cli/usage/report.h"
#include "config/names.h"
#include "usage/cluster/history.h"

namespace rateio::cli {
namespace {

usage::Moment this_moment() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

std::vector<Option> cluster_options() {
  std::vector<Option> options = prometheus_options();
  options.insert(
      options.end(),
      {{"--price", "[MODEL=]AMOUNT", "Of a card for an hour; may be repeated", {}, true},
       {"--currency", "CODE", "Of --price; default USD"},
       {"--pool", "NAMESPACE/NAME", "Only these pools pass their cost on; default all", {}, true}});
  return options;
}

Result<usage::Calendar> choose_calendar(const Given& given, const Ledgers& sources) {
  if (const auto zone = given.one("--timezone")) return usage::Calendar::in(*zone);
  if (sources.timezones.size() > 1) {
    return fail(Code::kInvalid, "the servers' time zones differ ({}); choose one with --timezone",
                fmt::format("{}", fmt::join(sources.timezones, ", ")));
  }
  return usage::Calendar::in(sources.timezones.empty() ? "UTC" : *sources.timezones.begin());
}

Result<usage::Period> choose_period(const Given& given, const usage::Calendar& calendar) {
  const auto from = given.one("--from");
  const auto to = given.one("--to");
  if (!from && !to) {
    return calendar.parse_month(given.one("--month").value_or("this"), this_moment());
  }
  if (given.has("--month")) return fail(Code::kInvalid, "give --month, or --from and --to");
  usage::Period asked;
  if (from) asked.from = RATEIO_TRY(calendar.parse_date(*from)).from;
  if (to) asked.to = RATEIO_TRY(calendar.parse_date(*to)).to;
  if (asked.from >= asked.to) return fail(Code::kInvalid, "--to must come after --from");
  const usage::Period kept{from ? std::chrono::floor<usage::Quarters>(asked.from) : asked.from,
                           to ? std::chrono::ceil<usage::Quarters>(asked.to) : asked.to};
  if (kept != asked) log::warning("the period is widened to whole quarters of an hour");
  return kept;
}

Result<usage::Grouping> choose_grouping(const Given& given) {
  using usage::Grouping;
  if (!given.has("--by")) return Grouping{.tenant = true, .model = true};
  const std::map<std::string_view, bool Grouping::*> keys{
      {"tenant", &Grouping::tenant},  {"model", &Grouping::model}, {"version", &Grouping::version},
      {"device", &Grouping::device},  {"day", &Grouping::day},     {"hour", &Grouping::hour},
      {"namespace", &Grouping::space}};
  Grouping by;
  const std::string list = lower(fmt::format("{}", fmt::join(given.all("--by"), ",")));
  for (const auto part : std::views::split(list, ',')) {
    const std::string_view word = trim(std::string_view(part));
    const auto found = keys.find(word);
    if (found == keys.end()) {
      return fail(Code::kInvalid,
                  "--by: {} is not one of tenant, model, version, device, day, hour, namespace",
                  quote(word));
    }
    by.*found->second = true;
  }
  if (list.empty()) return fail(Code::kInvalid, "--by has no value");
  by.model = by.model || by.version;
  return by;
}

Result<usage::Bill> bill_ledgers(const Given& given, UsageReport& report) {
  for (const Option& option : cluster_options()) {
    if (given.has(option.name)) return fail(Code::kInvalid, "{} needs --prometheus", option.name);
  }
  if (report.by.space) return fail(Code::kInvalid, "--by namespace needs --prometheus");
  Ledgers sources = RATEIO_TRY(open_ledgers(given));
  report.currency = sources.currency;
  report.calendar = RATEIO_TRY(choose_calendar(given, sources));
  report.period = RATEIO_TRY(choose_period(given, report.calendar));
  usage::Bill bill(report.calendar, report.by);
  RATEIO_TRY(usage::read_merged(sources.ledgers, report.period,
                                std::bind_front(&usage::Bill::add, &bill)));
  return bill;
}

// The part of a period that Prometheus is asked about.
Result<usage::Period> past_of(usage::Period period) {
  constexpr std::chrono::days kUsual{366};
  constexpr std::chrono::days kLongest{3660};
  period.to = std::min<usage::Moment>(period.to, std::chrono::ceil<usage::Quarters>(this_moment()));
  if (period.from == usage::Moment::min()) period.from = period.to - kUsual;
  if (period.to - period.from <= kLongest) return period;
  return fail(Code::kInvalid, "the period is longer than the limit of {} days", kLongest.count());
}

Result<std::string> choose_currency(const Given& given) {
  std::string code = lower(given.one("--currency").value_or("USD"));
  if (code.empty() || code.size() > 16 ||
      !std::ranges::all_of(code, [](char c) { return c >= 'a' && c <= 'z'; })) {
    return fail(Code::kInvalid, "--currency must be a code of up to 16 letters, such as EUR");
  }
  for (char& letter : code) letter = static_cast<char>(letter - 'a' + 'A');
  return code;
}

Result<usage::Bill> bill_from_prometheus(const Given& given, UsageReport& report) {
  if (given.has("--config") || given.has("LEDGER")) {
    return fail(Code::kInvalid,
                "give --prometheus, or configs and ledgers: both would count a pool twice");
  }
  report.is_of_cluster = true;
  report.currency = RATEIO_TRY(choose_currency(given));
  report.calendar = RATEIO_TRY(choose_calendar(given, {}));
  report.period = RATEIO_TRY(choose_period(given, report.calendar));
  usage::ClusterTerms terms{.period = RATEIO_TRY(past_of(report.period)),
                            .calendar = report.calendar};
  terms.match = RATEIO_TRY(read_matchers(given));
  for (const std::string& price : given.all("--price")) {
    if (const Result<> added = terms.prices.add(price); !added) {
      return fail(Code::kInvalid, "--price: {}", added.error().message);
    }
  }
  for (const std::string& pool : given.all("--pool")) {
    if (!pool.contains('/')) {
      return fail(Code::kInvalid, "--pool: {} is not NAMESPACE/NAME", quote(pool));
    }
    terms.pools.insert(pool);
  }
  usage::promql::Client client(RATEIO_TRY(read_prometheus_access(given)));
  usage::Bill bill(report.calendar, report.by);
  for (const std::string& warning : RATEIO_TRY(usage::bill_cluster(client, terms, bill))) {
    log::warning("{}", warning);
  }
  return bill;
}

Result<UsageReport> make_usage_report(const Given& given, bool is_table) {
  UsageReport report{.by = RATEIO_TRY(choose_grouping(given))};
  const std::optional<int64_t> decimals = given.one("--decimals").and_then(config::parse_digits);
  const auto make_bill = given.has("--prometheus") ? bill_from_prometheus : bill_ledgers;
  usage::Bill bill = RATEIO_TRY(make_bill(given, report));
  // A table of a short trial would otherwise be all zeros.
  const bool is_in_cents = is_table && bill.total() >= Money{1'000'000};
  report.decimals = static_cast<int>(decimals.value_or(is_in_cents ? 2 : usage::kMostDecimals));
  report.lines = bill.lines(report.decimals, given.one("--idle") == "spread");
  report.dedicated = bill.dedicated_costs();
  // Rounded as they are shown, so that their total is their sum.
  for (auto& [tenant, cost] : report.dedicated) cost = usage::rounded(cost, report.decimals);
  return report;
}

int run_usage(const Given& given) {
  const std::string format = given.one("--format").value_or("table");
  const Result<UsageReport> report = make_usage_report(given, format == "table");
  if (!report) {
    log::error("{}", report.error().message);
    return report.error().code == Code::kInvalid ? kBadUsage : kFailed;
  }
  auto* print = to_table;
  if (format == "json") print = to_json;
  if (format == "csv") print = to_csv;
  return print_report(print(*report)) ? kDone : kFailed;
}

}  // namespace

Command usage_command() {
  Command command{
      .name = "usage",
      .summary = "Report what each tenant used, and what that cost",
      .options = {{"LEDGER", "PATH", "A state folder or a ledger; several are merged", {}, true},
                  {"-c,--config", "FILE", "A server's config; may be repeated", {}, true},
                  {"--month", "MONTH", "Such as 2026-01, or last; default this one"},
                  {"--from", "DATE",
                   "The first day, such as 2026-01-31, or a time: 2026-01-31T14:00"},
                  {"--to", "DATE", "The last day, or the time at which the period ends"},
                  {"--timezone", "ZONE", "Of days and months; default billing.timezone"},
                  {"--by",
                   "KEYS",
                   "Of tenant, model, version, device, day, hour, namespace; default tenant,model",
                   {},
                   true},
                  {"--idle",
                   "RULE",
                   "On a line of its own (default), or spread by cost",
                   {"line", "spread"}},
                  {"--decimals",
                   "N",
                   "Of costs; default 2 in a table and 6 otherwise",
                   {"0", "1", "2", "3", "4", "5", "6"}},
                  {"--format", "TEXT", "How to print the report", {"table", "json", "csv"}}},
      .footer = "It only reads, and works whether or not the servers are running.",
      .run = run_usage};
  std::ranges::move(cluster_options(), std::back_inserter(command.options));
  return command;
}

}  // namespace rateio::cli
