#include "plan/advise/sources/file_names.h"

#include <fmt/format.h>

#include "base/text.h"
#include "config/csv.h"
#include "config/timestamp.h"

namespace rateio::plan::advise::sources {
namespace {

constexpr std::string_view kDigits = "0123456789";

struct NamedTime {
  size_t start = 0;
  size_t end = 0;
  double seconds = 0;
  bool has_clock = true;
};

// A date and perhaps a clock, in pairs of digits with at most one mark between them.
std::optional<NamedTime> date_at(std::string_view name, size_t start) {
  std::vector<std::string_view> pairs;
  size_t end = start;
  for (size_t at = start; pairs.size() < 7; at = end + int{!kDigits.contains(name[end])}) {
    const std::string_view pair = name.substr(at, 2);
    if (pair.size() < 2 || pair.find_first_not_of(kDigits) != std::string_view::npos) break;
    pairs.push_back(pair);
    end = at + 2;
    if (end == name.size()) break;
  }
  if (pairs.size() < 4 || pairs[0] != "20") return std::nullopt;
  const bool has_clock = pairs.size() > 5;
  pairs.resize(7, "00");
  const auto stamp = config::parse_timestamp(fmt::format("20{}-{}-{} {}:{}:{}", pairs[1], pairs[2],
                                                         pairs[3], pairs[4], pairs[5], pairs[6]));
  if (!stamp) return std::nullopt;
  return NamedTime{start, end, to_seconds(*stamp->day_first), has_clock};
}

std::optional<NamedTime> find_time(std::string_view name) {
  for (size_t start = name.find_first_of(kDigits); start != std::string_view::npos;) {
    const size_t end = std::min(name.find_first_not_of(kDigits, start), name.size());
    if (name[start] == '1' && (end - start == 10 || end - start == 13)) {
      return NamedTime{start, end, epoch_seconds(*parse_number(name.substr(start, end - start)))};
    }
    if (const std::optional<NamedTime> time = date_at(name, start)) return time;
    start = name.find_first_of(kDigits, end);
  }
  return std::nullopt;
}

}  // namespace

std::optional<double> time_in_name(const std::filesystem::path& path) {
  const std::optional<NamedTime> time = find_time(path.filename().string());
  return time && time->has_clock ? std::optional(time->seconds) : std::nullopt;
}

std::string without_date(const std::filesystem::path& path) {
  std::string name = path.filename().string();
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  // Also what logrotate adds after the ending.
  for (const std::string_view ending : {".csv", ".tsv", ".log", ".txt"}) {
    name.resize(std::min(name.size(), lower(name).rfind(ending)));
  }
  if (const std::optional<NamedTime> time = find_time(name)) {
    const size_t start = time->start - (time->start > 0 ? 1 : 0);
    name.erase(start, time->end - start + (time->start > 0 ? 0 : 1));
  }
  return printable(name);
}

const Metric* metric_in_name(const std::filesystem::path& path) {
  const std::string name = config::column_key(path.filename().string());
  for (const Metric& metric : known_metrics()) {
    const size_t prefix = metric.name.starts_with("DCGM_FI_") ? metric.name.find('_', 8) : 0;
    if (name.contains(config::column_key(metric.name.substr(prefix)))) return &metric;
  }
  return nullptr;
}

}  // namespace rateio::plan::advise::sources
