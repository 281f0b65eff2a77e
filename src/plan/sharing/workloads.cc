#include "plan/sharing/workloads.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/text.h"
#include "config/cell.h"
#include "config/names.h"
#include "config/text_file.h"
#include "load/trace.h"
#include "plan/csv_table.h"

namespace rateio::plan::sharing {
namespace {

struct Unit {
  std::string_view word;
  double factor;
};

// The first that fits counts.
constexpr auto kTimeUnits = std::to_array<Unit>({{"milliseconds", 1e-3},
                                                 {"millis", 1e-3},
                                                 {"msec", 1e-3},
                                                 {"ms", 1e-3},
                                                 {"microseconds", 1e-6},
                                                 {"us", 1e-6},
                                                 {"µs", 1e-6},
                                                 {"ns", 1e-9},
                                                 {"minutes", 60},
                                                 {"min", 60},
                                                 {"seconds", 1},
                                                 {"secs", 1},
                                                 {"sec", 1},
                                                 {"s", 1}});
constexpr auto kRateUnits = std::to_array<Unit>({{"minute", 1 / 60.0},
                                                 {"min", 1 / 60.0},
                                                 {"rpm", 1 / 60.0},
                                                 {"qpm", 1 / 60.0},
                                                 {"hour", 1 / 3600.0},
                                                 {"hr", 1 / 3600.0},
                                                 {"h", 1 / 3600.0},
                                                 {"day", 1 / 86'400.0},
                                                 {"second", 1},
                                                 {"sec", 1},
                                                 {"s", 1},
                                                 {"rps", 1},
                                                 {"qps", 1},
                                                 {"hz", 1},
                                                 {"rate", 1},
                                                 {"throughput", 1}});
constexpr auto kMemoryUnits =
    std::to_array<Unit>({{"mib", 0x1p20}, {"gib", 0x1p30}, {"mb", 1e6}, {"gb", 1e9}, {"bytes", 1}});

// By the last word, as in "SLO (ms)" and "req/s", or else by the end of the only one: "SloMs".
std::optional<double> unit_of(std::string_view text, std::span<const Unit> units, bool is_heading) {
  std::vector<std::string> words(1);
  for (const char c : lower(text)) {
    if (!config::column_key({&c, 1}).empty()) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  std::erase_if(words, [](const std::string& word) { return word.empty() || word == "p99"; });
  const auto multiplies = [](const std::string& word) {
    return word == "k" || word.starts_with("thousand") || word.starts_with("million") ||
           word.contains('0');
  };
  if (words.empty() || std::ranges::any_of(words, multiplies)) return std::nullopt;
  const auto found = std::ranges::find_if(units, [&](const Unit& unit) {
    return is_heading && words.size() == 1 ? words.back().ends_with(unit.word)
                                           : words.back() == unit.word;
  });
  return found == units.end() ? std::nullopt : std::optional(found->factor);
}

std::vector<Column> workload_columns(bool needs_rate) {
  return {{"model", true, {"model", "model_name", "name", "service", "workload"}},
          {"rate",
           needs_rate,
           {"rate",
            "rps",
            "qps",
            "rate_rps",
            "rate_qps",
            "rate_per_s",
            "rate_per_second",
            "request_rate",
            "arrival_rate",
            "requests_per_second",
            "requests_per_sec",
            "requests/s",
            "req/s",
            "req/sec",
            "throughput",
            "rpm",
            "requests_per_minute",
            "requests/min",
            "req/min",
            "requests_per_hour",
            "requests_per_day"},
           true},
          {"slo",
           true,
           {"slo_ms",
            "slo_s",
            "slo_seconds",
            "slo",
            "slo_latency_ms",
            "slo_latency",
            "latency_slo_ms",
            "latency_slo",
            "sla_ms",
            "sla",
            "p99_ms",
            "p99",
            "p99_latency_ms",
            "p99_latency",
            "latency_target_ms",
            "latency_target",
            "target_latency_ms",
            "target_latency",
            "deadline_ms",
            "deadline",
            "latency_ms",
            "latency_s",
            "latency"},
           true},
          {"memory", false, {"memory_mib", "memory_gib", "memory_mb", "memory_gb", "memory"}, true},
          {"burstiness"},
          {"trace"},
          {"profile"},
          {"path"}};
}

// Whether the mark in "1,264" or "1.264" could part thousands as well as be a point.
bool is_two_faced(std::string_view number, char separator) {
  const size_t mark = number.find_first_of(".,");
  if (mark == 0 || mark > 3 || number.size() != mark + 4 || number.front() == '0') return false;
  return number[mark] == '.' ? separator == ';' : separator != ',' && separator != ';';
}

std::optional<long double> parse_figure(std::string number, char separator) {
  // Spaces and apostrophes only ever part thousands.
  for (const std::string_view mark : {" ", "'", "\u00A0", "\u202F", "\u2019"}) {
    for (size_t at = 0; (at = number.find(mark, at)) != std::string::npos;) {
      number.erase(at, mark.size());
    }
  }
  if (number.starts_with('+')) number.erase(0, 1);
  if (const auto plain = config::parse_decimal(number, separator)) return plain;
  if (const auto count = config::parse_count(number, separator)) return *count;
  // "1,264.5" and "1.264,5", and "418,5" in quotes.
  const size_t point = number.find_last_of(".,");
  if (point == std::string::npos) return std::nullopt;
  const auto whole = config::parse_count(number.substr(0, point), ';');
  if (!whole) return std::nullopt;
  return config::parse_decimal(fmt::format("{}.{}", *whole, number.substr(point + 1)), ',');
}

class WorkloadReader {
 public:
  WorkloadReader(const WorkloadFile& file, const CsvTable& table,
                 std::vector<std::string>& warnings)
      : file_(file), table_(table), warnings_(warnings) {}

  // Its rate is zero where the row says so.
  Result<Workload> read_row() {
    Workload workload{.model = RATEIO_TRY(table_.name("model")),
                      .profile = RATEIO_TRY(table_.name("profile"))};
    if (!is_utf8(workload.model)) {
      return table_.refuse("model", quote(workload.model) + " is not UTF-8; save the file as that");
    }
    if (workload.profile.empty()) workload.profile = workload.model;
    const double slo = RATEIO_TRY(quantity("slo", kTimeUnits, "slo_ms"));
    if (slo < 1e-6 || slo > 3600) return table_.refuse("slo", "must be from 1 us to 1 h");
    workload.slo = Duration(std::llround(slo * 1e9));
    if (!table_.cell("memory").empty()) {
      const double bytes = RATEIO_TRY(quantity("memory", kMemoryUnits, "memory_mib"));
      if (bytes < 1 || bytes > 0x1p44) return table_.refuse("memory", "must be up to 16 TiB");
      workload.memory = Bytes{static_cast<uint64_t>(bytes)};
    }
    if (const std::string_view cell = table_.cell("burstiness"); !cell.empty()) {
      workload.burstiness = RATEIO_TRY(figure("burstiness", cell));
      if (*workload.burstiness > 20) return table_.refuse("burstiness", "must be from 0 to 20");
    }
    workload.path = table_.cell("path");
    if (!workload.path.empty() && !workload.path.starts_with("hf://")) {
      workload.path = RATEIO_TRY(beside_file("path")).string();
    }
    RATEIO_TRY(read_arrivals(workload));
    return workload;
  }

 private:
  struct Stretch {
    std::shared_ptr<const load::Trace> times;
    // Of the whole trace.
    double rate = 0;
  };

  static double rate_of(const load::Trace& trace) {
    return static_cast<double>(trace.size()) / to_seconds(load::period(trace));
  }

  Result<double> figure(std::string_view column, std::string_view text) const {
    if (is_two_faced(text, table_.separator())) {
      return table_.refuse(column, quote(text) +
                                       " may be in thousands or have a fraction; write it with no "
                                       "mark, or with a fourth decimal");
    }
    const auto value = parse_figure(std::string(text), table_.separator());
    if (value && *value >= 0 && *value < 1e18) return static_cast<double>(*value);
    return table_.refuse(column, fmt::format("must be a number of 0 or more, not {}",
                                             text.empty() ? "empty" : quote(text)));
  }

  // The unit is the cell's own, or else the heading's.
  Result<double> quantity(std::string_view column, std::span<const Unit> units,
                          std::string_view example) const {
    const std::string_view cell = table_.cell(column);
    const size_t last = cell.find_last_of("0123456789");
    const size_t end = last == std::string_view::npos ? cell.size() : last + 1;
    const double value = RATEIO_TRY(figure(column, cell.substr(0, end)));
    const std::string_view own = trim(cell.substr(end));
    const auto unit = unit_of(own.empty() ? table_.heading(column) : own, units, own.empty());
    if (unit) return value * *unit;
    return table_.refuse(column, fmt::format("{} has no unit that is known; head the column {}",
                                             quote(cell), example));
  }

  Result<std::filesystem::path> beside_file(std::string_view column) const {
    std::error_code ignored;
    auto path = config::resolve_path(table_.cell(column),
                                     std::filesystem::absolute(file_.path, ignored).parent_path());
    if (!path) return table_.refuse(column, path.error().message);
    return path;
  }

  Result<Stretch> stretch_of(const std::filesystem::path& path) {
    if (const auto known = traces_.find(path); known != traces_.end()) return known->second;
    load::Trace times = RATEIO_TRY(load::read_trace(path, {.time = file_.time_column})).times;
    const double rate = rate_of(times);
    if (times.size() > kLongestTrace) {
      const auto length = [&](size_t first) {
        const Duration span = times[first + kLongestTrace - 1] - times[first];
        return span > Duration(0) ? span : Duration::max();
      };
      size_t first = 0;
      for (size_t i = 1; i + kLongestTrace <= times.size(); ++i) {
        if (length(i) < length(first)) first = i;
      }
      warnings_.push_back(fmt::format(
          "{}: the plan is for the busiest {} of its {} requests, which start {} into it",
          printable(path.string()), kLongestTrace, times.size(), to_string(times[first])));
      load::Trace busiest(kLongestTrace);
      for (size_t i = 0; i < kLongestTrace; ++i) busiest[i] = times[first + i] - times[first];
      times = std::move(busiest);
    }
    return traces_[path] = {std::make_shared<const load::Trace>(std::move(times)), rate};
  }

  Result<> read_arrivals(Workload& workload) {
    std::optional<std::filesystem::path> trace = file_.trace;
    if (!table_.cell("trace").empty()) trace = RATEIO_TRY(beside_file("trace"));
    const bool has_rate = !trace || !table_.cell("rate").empty();
    if (has_rate) workload.rate = RATEIO_TRY(quantity("rate", kRateUnits, "requests_per_second"));
    if (trace) {
      const Stretch stretch = RATEIO_TRY(stretch_of(*trace));
      workload.trace = stretch.times;
      workload.rate = rate_of(*stretch.times) * (has_rate ? workload.rate / stretch.rate : 1);
    }
    if (workload.rate > load::kHighestRate || (workload.rate > 0 && workload.rate < kLowestRate)) {
      return table_.refuse("rate", fmt::format("must be from {} to {:.0f} a second, not {:g}",
                                               kLowestRate, load::kHighestRate, workload.rate));
    }
    return {};
  }

  const WorkloadFile& file_;
  const CsvTable& table_;
  std::vector<std::string>& warnings_;
  std::map<std::filesystem::path, Stretch> traces_;
};

}  // namespace

Result<std::vector<Workload>> read_workloads(const WorkloadFile& file,
                                             std::vector<std::string>& warnings) {
  const std::string text = RATEIO_TRY(config::read_text_file(file.path));
  const std::string name = printable(file.path.string());
  CsvTable table = RATEIO_TRY(CsvTable::open(text, name, workload_columns(false)));
  if (!file.trace && !table.has("trace")) {
    table = RATEIO_TRY(CsvTable::open(text, name, workload_columns(true)));
  }
  WorkloadReader reader(file, table, warnings);
  std::vector<Workload> workloads;
  while (RATEIO_TRY(table.next())) {
    Workload workload = RATEIO_TRY(reader.read_row());
    if (workload.rate == 0) {
      warnings.push_back(fmt::format("{}: row {}: model {} has no requests, and is left out", name,
                                     table.row(), quote(workload.model)));
      continue;
    }
    if (std::ranges::contains(workloads, workload.model, &Workload::model)) {
      return table.refuse("model", quote(workload.model) +
                                       " is there twice; add up its rates, or name the rows apart "
                                       "and give both its name in a column \"profile\"");
    }
    if (workloads.size() == kMostWorkloads) {
      return table.refuse(fmt::format("is past the limit of {} models", kMostWorkloads));
    }
    workloads.push_back(std::move(workload));
  }
  warnings.insert(warnings.end(), table.warnings().begin(), table.warnings().end());
  if (workloads.empty()) return fail(Code::kInvalid, "{}: has no model with requests", name);
  return workloads;
}

}  // namespace rateio::plan::sharing
