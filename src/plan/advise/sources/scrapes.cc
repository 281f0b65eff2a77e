#include "plan/advise/sources/scrapes.h"

#include <fmt/format.h>

#include "base/text.h"
#include "config/timestamp.h"

namespace rateio::plan::advise::sources {
namespace {

// Removes a quoted value from the front of `text`.
std::optional<std::string> take_quoted(std::string_view& text) {
  if (!text.starts_with('"')) return std::nullopt;
  std::string value;
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] == '"') {
      text.remove_prefix(at + 1);
      return value;
    }
    const bool is_escape = text[at] == '\\' && at + 1 < text.size();
    at += is_escape ? 1 : 0;
    value += is_escape && text[at] == 'n' ? '\n' : text[at];
  }
  return std::nullopt;
}

// Removes `{name="value",...}`, if it is there, from the front of `text`.
std::optional<Labels> take_labels(std::string_view& text) {
  Labels labels;
  if (!text.starts_with('{')) return labels;
  for (text = trim(text.substr(1)); !text.starts_with('}');) {
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) return std::nullopt;
    const std::string name(trim(text.substr(0, equals)));
    text = trim(text.substr(equals + 1));
    std::optional<std::string> value = take_quoted(text);
    if (!value) return std::nullopt;
    labels[name] = *std::move(value);
    text = trim(text);
    if (text.starts_with(',')) text = trim(text.substr(1));
  }
  text.remove_prefix(1);
  return labels;
}

bool is_blank(char c) { return c == ' ' || c == '\t'; }

std::string_view take_field(std::string_view& text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  const std::string_view field(text.begin(), std::ranges::find_if(text, is_blank));
  text.remove_prefix(field.size());
  return field;
}

struct Point {
  double value = 0;
  std::optional<double> seconds;
};

std::optional<Point> parse_point(std::string_view text) {
  const std::optional<double> value = parse_number(take_field(text));
  if (!value) return std::nullopt;
  const std::string_view field = take_field(text);
  // An exemplar may follow.
  if (field.empty() || field.starts_with('#')) return Point{*value};
  const std::optional<double> time = parse_number(field);
  // One before 2001 has lost digits.
  if (!time || epoch_seconds(*time) < 1e9) return std::nullopt;
  return Point{*value, epoch_seconds(*time)};
}

// What `date -Is` or `date +%s` wrote, perhaps as a comment.
std::optional<double> parse_time_line(std::string_view line) {
  line = trim(line.substr(line.starts_with('#') ? 1 : 0));
  if (line.size() < 10 || line[0] < '1' || line[0] > '2') return std::nullopt;
  if (const std::optional<double> number = parse_number(line)) return epoch_seconds(*number);
  const auto stamp = config::parse_timestamp(line);
  if (!stamp || line[4] != '-' || !line.contains(':')) return std::nullopt;
  return to_seconds(*stamp->day_first);
}

}  // namespace

void ScrapeReader::start_scrape() {
  ++scrape_;
  families_.clear();
  family_ = nullptr;
}

Result<double> ScrapeReader::count_time(const Metric& metric, Known& known) {
  if (known.scrape == scrape_ || (family_ != &metric && families_.contains(&metric)))
    start_scrape();
  if (std::exchange(family_, &metric) != &metric) families_.insert(&metric);
  known.scrape = scrape_;
  if (std::exchange(known.rounds->scrape, scrape_) != scrape_) ++known.rounds->count;
  const std::optional<Seconds>& interval = recorder_.terms.interval;
  if (known.rounds->count > 1 && !interval) {
    return fail(Code::kInvalid,
                "a card is scraped again, and nothing says when; give the time between scrapes, "
                "such as --interval 30s");
  }
  return to_seconds(interval.value_or(Seconds(0))) * static_cast<double>(known.rounds->count - 1);
}

Result<bool> ScrapeReader::read_sample(const Metric& metric, std::string_view line) {
  // A guess that the cache confirms: an exemplar has braces too.
  size_t length = line.rfind('}') + 1;
  auto found = series_.find(line.substr(0, length));
  std::optional<Labels> labels;
  if (found == series_.end()) {
    std::string_view rest = trim(line.substr(metric.name.size()));
    labels = take_labels(rest);
    if (!labels) return false;
    length = line.size() - rest.size();
    found = series_.find(line.substr(0, length));
  }
  const std::optional<Point> point = parse_point(line.substr(length));
  if (!point) return false;
  if (found == series_.end()) {
    if (series_.size() == kMostScrapedSeries) {
      return fail(Code::kInvalid, "there are more than the limit of {} series", kMostScrapedSeries);
    }
    const Channel channel = RATEIO_TRY(open_series(recorder_, metric, *labels, point->value));
    const Known known{channel, &rounds_[{channel.card, &metric}]};
    found = series_.emplace(line.substr(0, length), known).first;
  }
  Known& known = found->second;
  if (known.channel.readings == nullptr) return true;
  const std::optional<double> time = point->seconds ? point->seconds : time_;
  const double seconds = time ? *time : RATEIO_TRY(count_time(metric, known));
  recorder_.add(known.channel, seconds, point->value, time.has_value());
  return true;
}

Result<size_t> ScrapeReader::read(Input& input, std::optional<double> time) {
  start_scrape();
  time_ = time;
  Rejects rejects;
  size_t samples = 0;
  std::string name;
  const Metric* metric = nullptr;
  for (std::string_view line; input.next_line(line);) {
    line = trim(line);
    const std::string_view own(
        line.begin(), std::ranges::find_if(line, [](char c) { return c == '{' || is_blank(c); }));
    if (own != name) metric = find_metric(name = own);
    if (metric == nullptr) {
      if (const std::optional<double> written = parse_time_line(line)) time_ = written;
      if (line.starts_with('#')) family_ = nullptr;
      continue;
    }
    const Result<bool> is_read = read_sample(*metric, line);
    if (!is_read) {
      return fail(Code::kInvalid, "{}: line {}: {}", input.name(), input.line_number(),
                  is_read.error().message);
    }
    if (*is_read) {
      rejects.accept();
      ++samples;
    } else {
      rejects.reject(input.line_number(),
                     fmt::format("this is not {}{{LABELS}} VALUE [TIME]", metric->name));
    }
  }
  RATEIO_TRY(input.status());
  recorder_.warn(RATEIO_TRY(rejects.verdict(input)));
  return samples;
}

}  // namespace rateio::plan::advise::sources
