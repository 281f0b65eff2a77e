#include "usage/prometheus/series.h"

#include <cmath>
#include <span>

#include "base/number.h"
#include "base/text.h"
#include "wire/json.h"
#include "wire/json_member.h"

namespace rateio::usage::promql {
namespace {

using wire::Json;

std::string_view as_text(const Json& json) {
  const auto* text = json.as<std::string>();
  return text != nullptr ? std::string_view(*text) : "";
}

// [1767225600.5, "12.5"]. Absent for "NaN" and the infinities too.
std::optional<Sample> read_sample(const Json& json) {
  constexpr double kLatest = 1e11;
  const auto* items = json.as<Json::Array>();
  if (items == nullptr || items->size() != 2) return std::nullopt;
  const Json::Array& pair = *items;
  double time = -1;
  if (const auto* whole = pair[0].as<int64_t>()) time = static_cast<double>(*whole);
  if (const auto* real = pair[0].as<double>()) time = *real;
  const double value = parse_as<double>(as_text(pair[1])).value_or(NAN);
  if (time < 0 || time > kLatest || !std::isfinite(value)) return std::nullopt;
  return Sample{Moment(std::chrono::seconds(std::llround(std::ceil(time)))), value};
}

Series read_series(const Json& json) {
  Series series;
  if (const Json* metric = json.find("metric"); metric && metric->as<Json::Object>()) {
    for (const auto& [name, value] : *metric->as<Json::Object>()) {
      if (name != "__name__") series.labels[name] = as_text(value);
    }
  }
  for (const Json& item : items_in(json, "values")) {
    if (const std::optional<Sample> sample = read_sample(item)) series.samples.push_back(*sample);
  }
  return series;
}

std::unexpected<Error> explain_refusal(int status, std::string_view type, std::string_view why) {
  constexpr size_t kLongestReason = 300;
  const std::string reason = printable(trim(why).substr(0, kLongestReason));
  if (status == 401 || status == 403) {
    return fail(Code::kUnauthenticated, "answered {}: it wants other credentials", status);
  }
  if (status >= 300 && status < 400) {
    return fail(Code::kNotFound, "answered {}, a redirect; give the URL that it leads to", status);
  }
  if (status == 404 || status == 200) {
    return fail(Code::kNotFound,
                "answered {}, but not as Prometheus's API does; the URL is all that comes before "
                "/api/v1, with any path prefix",
                status);
  }
  Code code = Code::kUnavailable;
  if (status == 429 || status == 502 || status == 503) code = Code::kOverloaded;
  // Each server has its own words for its limits.
  if (status == 422 || status == 413 || status == 504 || type == "timeout" ||
      why.contains("exceed")) {
    code = Code::kTooLarge;
  }
  return fail(code, "answered {}: {}", status, reason);
}

}  // namespace

std::string own_label(const Labels& labels, std::string name) {
  std::string value;
  // Each scrape on the way, as through a collector, may add the prefix again.
  for (int depth = 0; depth < 4; ++depth, name.insert(0, "exported_")) {
    if (const auto found = labels.find(name); found != labels.end()) value = found->second;
  }
  return value;
}

Result<Answer> read_answer(int status, std::string_view body) {
  const Result<Json> json = wire::parse_json(body);
  if (!json && json.error().code == Code::kTooLarge) {
    return fail(Code::kTooLarge, "answered with too much: {}", json.error().message);
  }
  if (!json) return explain_refusal(status, "", body);
  const Json* data = json->find("data");
  if (status != 200 || text_in(*json, "status") != "success" || data == nullptr ||
      text_in(*data, "resultType") != "matrix") {
    const std::string why = text_in(*json, "error");
    return explain_refusal(status, text_in(*json, "errorType"), why.empty() ? body : why);
  }
  Answer answer;
  for (const Json& item : items_in(*data, "result")) {
    answer.series.push_back(read_series(item));
  }
  for (const Json& warning : items_in(*json, "warnings")) {
    answer.warnings.emplace_back(as_text(warning));
  }
  return answer;
}

void append_later(std::vector<Series>& all, std::vector<Series> later) {
  std::map<Labels, size_t> places;
  for (size_t place = 0; place < all.size(); ++place) places[all[place].labels] = place;
  for (Series& series : later) {
    const auto found = places.find(series.labels);
    if (found == places.end()) {
      all.push_back(std::move(series));
      continue;
    }
    std::vector<Sample>& samples = all[found->second].samples;
    const Moment known = samples.empty() ? Moment::min() : samples.back().time;
    for (const Sample& sample : series.samples) {
      if (sample.time > known) samples.push_back(sample);
    }
  }
}

}  // namespace rateio::usage::promql
