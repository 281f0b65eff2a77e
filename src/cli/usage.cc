// `rateio usage`: which ledgers, which period, and how the bill is printed.
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/output.h"
#include "config/billing.h"
#include "config/cell.h"
#include "config/load.h"
#include "config/names.h"
#include "usage/bill.h"
#include "usage/ledger.h"
#include "usage/records.h"
#include "wire/json.h"

namespace rateio::cli {
namespace {

namespace fs = std::filesystem;
using usage::Ledger;
using usage::Line;

struct Sources {
  std::vector<Ledger> ledgers;
  // Of the configs, and of the ledgers that were named by themselves.
  std::set<std::string> timezones;
  std::string currency;
};

struct Report {
  usage::Calendar calendar;
  usage::Period period;
  usage::Grouping by;
  std::string currency;
  int decimals = 2;
  std::vector<Line> lines;
  std::map<std::string, Money> dedicated;
};

// Numbers are text too, so that every format has the same digits. An empty one is null.
struct Cell {
  std::string_view column;
  std::string text;
  bool is_label = false;
};

using Row = std::vector<Cell>;

fs::path find_ledger(const fs::path& given) {
  std::error_code error;
  if (!fs::is_directory(given, error)) return given;
  const fs::path records = usage::records_folder({given});
  return (fs::exists(records, error) ? records : given) / usage::kLedgerName;
}

Result<> add_config(const std::string& file, Sources& sources) {
  const config::Config config = RATEIO_TRY(config::load_site({.file = file}));
  if (config.state.folder.empty()) {
    return fail(Code::kInvalid, "a config that comes through a pipe needs \"state\"");
  }
  sources.timezones.insert(config.billing->timezone);
  sources.currency = config.billing->currency;
  const fs::path ledger = usage::records_folder(config.state) / usage::kLedgerName;
  if (std::error_code error; !fs::exists(ledger, error) && !error) {
    log::warning("nothing has been recorded for {}: there is no {}", file, ledger.string());
    return {};
  }
  sources.ledgers.push_back(RATEIO_TRY(Ledger::open_to_read(ledger)));
  return {};
}

Result<Sources> open_sources(const Given& given) {
  const size_t count = given.all("--config").size() + given.all("LEDGER").size();
  if (count == 0) return fail(Code::kInvalid, "give --config FILE, a state folder or a ledger");
  if (count > usage::kMostLedgers) {
    return fail(Code::kInvalid, "{} ledgers are more than the limit of {}", count,
                usage::kMostLedgers);
  }
  Sources sources;
  for (const std::string& file : given.all("--config")) RATEIO_TRY(add_config(file, sources));
  for (const std::string& path : given.all("LEDGER")) {
    if (lower(path).ends_with(".yaml") || lower(path).ends_with(".yml")) {
      return fail(Code::kInvalid, "{} is a config; put --config before it", printable(path));
    }
    sources.ledgers.push_back(RATEIO_TRY(Ledger::open_to_read(find_ledger(path))));
    const Ledger::Heading& heading = sources.ledgers.back().heading();
    if (sources.currency.empty()) sources.currency = heading.currency;
    if (!given.has("--config") && !heading.timezone.empty()) {
      sources.timezones.insert(heading.timezone);
    }
  }
  const Ledger* first = nullptr;
  for (const Ledger& ledger : sources.ledgers) {
    if (!ledger.is_priced()) continue;
    if (first == nullptr) first = &ledger;
    sources.currency = first->heading().currency;
    if (ledger.heading().currency == sources.currency) continue;
    return fail(Code::kInvalid, "{} is in {} and {} is in {}; report on each currency apart",
                first->name(), sources.currency, ledger.name(), ledger.heading().currency);
  }
  return sources;
}

Result<usage::Calendar> choose_calendar(const Given& given, const Sources& sources) {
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
    return calendar.parse_month(
        given.one("--month").value_or("this"),
        std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()));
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
      {"tenant", &Grouping::tenant}, {"model", &Grouping::model}, {"version", &Grouping::version},
      {"device", &Grouping::device}, {"day", &Grouping::day},     {"hour", &Grouping::hour}};
  Grouping by;
  const std::string list = lower(fmt::format("{}", fmt::join(given.all("--by"), ",")));
  for (const auto part : std::views::split(list, ',')) {
    const std::string_view word = trim(std::string_view(part));
    const auto found = keys.find(word);
    if (found == keys.end()) {
      return fail(Code::kInvalid,
                  "--by: {} is not one of tenant, model, version, device, day, hour", quote(word));
    }
    by.*found->second = true;
  }
  if (list.empty()) return fail(Code::kInvalid, "--by has no value");
  by.model = by.model || by.version;
  return by;
}

Result<Report> make_usage_report(const Given& given, bool is_table) {
  Report report{.by = RATEIO_TRY(choose_grouping(given))};
  const std::optional<int64_t> decimals = given.one("--decimals").and_then(config::parse_digits);
  Sources sources = RATEIO_TRY(open_sources(given));
  report.currency = sources.currency;
  report.calendar = RATEIO_TRY(choose_calendar(given, sources));
  report.period = RATEIO_TRY(choose_period(given, report.calendar));
  usage::Bill bill(report.calendar, report.by);
  RATEIO_TRY(usage::read_merged(sources.ledgers, report.period,
                                std::bind_front(&usage::Bill::add, &bill)));
  // A table of a short trial would otherwise be all zeros.
  const bool is_in_cents = is_table && bill.total() >= Money{1'000'000};
  report.decimals = static_cast<int>(decimals.value_or(is_in_cents ? 2 : usage::kMostDecimals));
  report.lines = bill.lines(report.decimals, given.one("--idle") == "spread");
  report.dedicated = bill.dedicated_costs();
  // Rounded as they are shown, so that their total is their sum.
  for (auto& [tenant, cost] : report.dedicated) cost = usage::rounded(cost, report.decimals);
  return report;
}

Row row_of(const Report& report, const Line& line, std::optional<Money> dedicated, int places) {
  const usage::Grouping& by = report.by;
  const usage::Item& item = line.item;
  const auto money = [&](Money amount) { return usage::to_string(amount, report.decimals); };
  Row row;
  if (by.day) row.emplace_back("day", report.calendar.day_name(line.start));
  if (by.hour) row.emplace_back("hour", report.calendar.time_name(line.start));
  if (by.tenant) row.emplace_back("tenant", item.tenant);
  if (by.model) row.emplace_back("model", item.model);
  if (by.version)
    row.emplace_back("version", item.model.empty() ? "" : fmt::to_string(item.version));
  if (by.device) row.emplace_back("device", item.device);
  const bool is_by_tenant = by.tenant && row.size() == 1;
  for (Cell& cell : row) cell.is_label = true;
  row.emplace_back("requests", std::to_string(line.requests));
  row.emplace_back("refused", std::to_string(line.refused));
  row.emplace_back("device_seconds", fmt::format("{:.{}f}", line.device_seconds, places));
  row.emplace_back("memory_gib_hours", fmt::format("{:.{}f}", line.memory_gib_hours, places));
  row.emplace_back("input_tokens", std::to_string(line.input_tokens));
  row.emplace_back("output_tokens", std::to_string(line.output_tokens));
  row.emplace_back("cost", money(line.cost));
  if (!by.has_idle_line()) row.emplace_back("idle_cost", money(line.idle_cost));
  if (is_by_tenant) row.emplace_back("dedicated_cost", dedicated.transform(money).value_or(""));
  return row;
}

std::vector<Row> rows_of(const Report& report, int places) {
  std::vector<Row> rows;
  rows.reserve(report.lines.size());
  for (const Line& line : report.lines) {
    std::optional<Money> dedicated;
    const auto found = report.dedicated.find(line.item.tenant);
    if (!line.item.tenant.empty()) {
      dedicated = found != report.dedicated.end() ? found->second : Money{};
    }
    rows.push_back(row_of(report, line, dedicated, places));
  }
  return rows;
}

Row header_of(const Report& report) {
  Row row = row_of(report, {}, {}, 0);
  for (Cell& cell : row) cell.text = cell.column;
  return row;
}

// Enough for a small model that was held for a moment.
constexpr int kExactPlaces = 12;

std::string shortest(const Cell& cell) {
  std::string text = cell.text;
  if (cell.column != "device_seconds" && cell.column != "memory_gib_hours") return text;
  while (text.ends_with('0') && !text.ends_with(".0")) text.pop_back();
  return text;
}

std::string to_json(const Report& report) {
  std::string out = "[";
  for (const Row& row : rows_of(report, kExactPlaces)) {
    out += out.size() == 1 ? "\n  {" : ",\n  {";
    for (const Cell& cell : row) {
      const std::string value = cell.is_label ? wire::to_string({cell.text}) : shortest(cell);
      out += fmt::format("{}\"{}\": {}", &cell == row.data() ? "" : ", ", cell.column,
                         cell.text.empty() ? "null" : value);
    }
    out += '}';
  }
  return out + (report.lines.empty() ? "]\n" : "\n]\n");
}

std::string to_csv(const Report& report) {
  std::vector<Row> rows = rows_of(report, kExactPlaces);
  rows.insert(rows.begin(), header_of(report));
  std::string out;
  for (const Row& row : rows) {
    for (const Cell& cell : row) {
      out += cell.is_label ? config::csv_text(cell.text) : shortest(cell);
      out += &cell == &row.back() ? '\n' : ',';
    }
  }
  return out;
}

std::string align(std::span<const Row> rows) {
  const auto width_of = [](const Cell& cell) {
    return static_cast<size_t>(
        std::ranges::count_if(cell.text, [](char c) { return (c & 0xC0) != 0x80; }));
  };
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string out;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      out += i == 0 ? "" : "  ";
      out += row[i].is_label ? row[i].text + padding : padding + row[i].text;
    }
    out += '\n';
  }
  return out;
}

std::string describe_period(const Report& report) {
  const auto [from, to] = report.period;
  const usage::Calendar& calendar = report.calendar;
  if (from == usage::Moment::min()) return "until " + calendar.time_name(to);
  if (to == usage::Moment::max()) return "since " + calendar.time_name(from);
  if (calendar.month_of(from) == report.period) {
    return fmt::format("in {} ({})", calendar.month_name(from), calendar.timezone());
  }
  return fmt::format("from {} until {}", calendar.time_name(from), calendar.time_name(to));
}

std::string to_table(const Report& report) {
  constexpr int kPlaces = 3;
  if (report.lines.empty()) return fmt::format("No usage {}.\n", describe_period(report));
  Line total;
  for (const Line& line : report.lines) total += line;
  Money dedicated;
  for (const auto& [tenant, cost] : report.dedicated) dedicated = dedicated + cost;

  std::vector<Row> rows = rows_of(report, kPlaces);
  for (Row& row : rows) {
    const std::string_view payer = report.by.tenant ? "tenant" : "model";
    for (Cell& cell : row) {
      if (cell.text.empty()) cell.text = cell.column == payer ? "(idle)" : "-";
    }
  }
  rows.insert(rows.begin(), header_of(report));
  for (Cell& cell : rows.emplace_back(row_of(report, total, dedicated, kPlaces))) {
    if (cell.is_label) cell.text = &cell == rows.back().data() ? "total" : "";
  }
  std::string out =
      fmt::format("Usage {}, in {}\n\n{}\n", describe_period(report), report.currency, align(rows));
  if (total.cost == Money{} && dedicated == Money{}) {
    return out + "The devices cost nothing. They get a price from price_per_hour.\n";
  }
  return out + fmt::format("Dedicated devices would have cost {} {}.\n",
                           usage::to_string(dedicated, report.decimals), report.currency);
}

int run_usage(const Given& given) {
  const std::string format = given.one("--format").value_or("table");
  const Result<Report> report = make_usage_report(given, format == "table");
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
  return {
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
                   "Of tenant, model, version, device, day, hour; default tenant,model",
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
}

}  // namespace rateio::cli
