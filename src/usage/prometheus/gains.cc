#include "usage/prometheus/gains.h"

#include <fmt/format.h>

namespace rateio::usage::promql {
namespace {

constexpr std::chrono::seconds kQuarter = Quarters(1);
constexpr std::chrono::seconds kDay = std::chrono::days(1);
constexpr int kDaysOfLookingBack = 31;
constexpr size_t kMostSeries = 1'000'000;

}  // namespace

size_t GainReader::id_of(const Labels& labels) {
  const auto [entry, is_new] = ids_.try_emplace(labels, keys_.size());
  if (is_new) {
    Key& key = keys_.emplace_back();
    key.push_back(own_label(labels, "cluster") + '/' + own_label(labels, "instance"));
    for (const std::string& name : labels_) key.push_back(own_label(labels, name));
  }
  return entry->second;
}

Result<> GainReader::add_to(Spans& spans, std::string_view function, Moment first, Moment last,
                            std::chrono::seconds step) {
  const std::string query = fmt::format("{}({}[{}s])", function, selector_, step.count());
  for (const Series& series : RATEIO_TRY(client_.range(query, first, last, step))) {
    const size_t id = id_of(series.labels);
    for (const Sample& sample : series.samples) {
      if (sample.value >= 0) spans[sample.time][id].push_back(sample.value);
    }
  }
  if (keys_.size() <= kMostSeries) return {};
  return fail(Code::kTooLarge, "{} has more than the limit of {} series; choose a shorter period",
              selector_, kMostSeries);
}

// The least and the last value say all about a quarter, unless a counter restarted within it.
Result<> GainReader::refine_restarts(Spans& spans, Moment first, Moment last) {
  const std::string query = fmt::format("sum(resets({}[{}s])) > 0", selector_, kQuarter.count());
  for (const Series& restarts : RATEIO_TRY(client_.range(query, first, last, kQuarter))) {
    for (const auto& [end, count] : restarts.samples) {
      for (const Series& series : RATEIO_TRY(client_.samples(selector_, end - kQuarter, end))) {
        std::vector<double> values;
        for (const Sample& sample : series.samples) {
          if (sample.value >= 0) values.push_back(sample.value);
        }
        if (!values.empty()) spans[end][id_of(series.labels)] = std::move(values);
      }
    }
  }
  return {};
}

std::map<GainReader::Key, std::vector<Counter::View>> GainReader::views_of(
    Spans::mapped_type& span) const {
  std::map<Key, std::vector<Counter::View>> views;
  for (auto& [series, values] : span) views[keys_[series]].emplace_back(series, std::move(values));
  return views;
}

Result<> GainReader::begin_at(Moment start) {
  // The last quarter by itself tells which series were still being scraped.
  const Moment earlier = start - kQuarter;
  Spans spans;
  RATEIO_TRY(
      add_to(spans, "last_over_time", earlier - (kDaysOfLookingBack - 1) * kDay, earlier, kDay));
  RATEIO_TRY(add_to(spans, "last_over_time", start, start, kQuarter));
  for (auto& [end, span] : spans) {
    for (const auto& [key, views] : views_of(span)) counters_[key].skip(views);
  }
  return {};
}

Result<GainReader::Quarterly> GainReader::read(Moment from, Moment to) {
  const Moment first = from + kQuarter;
  Spans spans;
  RATEIO_TRY(add_to(spans, "min_over_time", first, to, kQuarter));
  if (spans.empty()) return Quarterly{};
  RATEIO_TRY(add_to(spans, "last_over_time", first, to, kQuarter));
  RATEIO_TRY(refine_restarts(spans, first, to));
  Quarterly quarters;
  for (auto& [end, span] : spans) {
    for (const auto& [key, views] : views_of(span)) {
      quarters[end - kQuarter].push_back(
          {key.front(), {key.begin() + 1, key.end()}, counters_[key].advance(views)});
    }
  }
  return quarters;
}

}  // namespace rateio::usage::promql
