#include "plan/advise/sources/live.h"

#include <fmt/format.h>

#include <algorithm>

#include "plan/advise/sources/series.h"

namespace rateio::plan::advise::sources {
namespace {

using usage::promql::Series;

// An answer of this many points is about 8 MB, and well within what servers allow by default.
constexpr int64_t kPointsAPiece = 400'000;
constexpr int64_t kFirstSteps = 30;
// So that the address of a query passes proxies.
constexpr size_t kLongestNames = 2500;

struct Query {
  const Metric& metric;
  std::string expression;
  Seconds step;
  bool is_peak = false;
  std::optional<Measure> measure;
};

class Asker {
 public:
  Asker(Recorder& recorder, usage::promql::Client& client, std::string matchers)
      : recorder_(recorder), client_(client), matchers_(std::move(matchers)) {}

  Result<> ask_cards() {
    const Metric& usage = *find_metric("DCGM_FI_DEV_GPU_UTIL");
    const bool has_usage = RATEIO_TRY(ask_metric(usage, matchers_));
    for (const Metric& metric : known_metrics()) {
      if (!metric.tool || &metric == &usage) continue;
      const bool is_for_mig = metric.measure == Measure::kEngine && has_usage;
      RATEIO_TRY(ask_metric(metric, is_for_mig ? R"(GPU_I_ID!="",)" + matchers_ : matchers_));
    }
    return {};
  }

  // Only of the pods on cards, since a cluster has many more.
  Result<> ask_owners() {
    std::set<std::string> pods;
    for (const auto& [subject, readings] : recorder_.subjects) pods.insert(subject.pod);
    RATEIO_TRY(ask_about("kube_pod_owner", "pod", pods));
    RATEIO_TRY(ask_about("kube_pod_container_resource_requests", R"(resource=~"cpu|memory",pod)",
                         pods));
    std::map<std::string, std::set<std::string>> owners;
    for (const auto& [subject, readings] : recorder_.subjects) {
      Holder holder{subject.space, subject.pod};
      recorder_.owners.describe(holder);
      owners[holder.owner_kind].insert(holder.owner_name);
    }
    RATEIO_TRY(ask_about("kube_replicaset_owner", "replicaset", owners["ReplicaSet"]));
    return ask_about("kube_job_owner", "job_name", owners["Job"]);
  }

 private:
  Query over_time(std::string_view function, const Metric& metric, std::string_view matchers,
                  Seconds step) const {
    return {metric,
            fmt::format("{}_over_time({}{{{}}}[{}s])", function, metric.name, matchers,
                        step.count()),
            step};
  }

  // A step in which to ask what seldom changes.
  Seconds coarse(Seconds longest) const {
    const usage::Period& period = recorder_.terms.period;
    return std::clamp((period.to - period.from) / 8, Seconds(1), longest);
  }

  // Whether there is any of it.
  Result<bool> ask_metric(const Metric& metric, const std::string& matchers) {
    const Seconds step = recorder_.terms.step;
    if (metric.measure == Measure::kFree) {
      return ask({metric, fmt::format("{0}{{{1}}} + DCGM_FI_DEV_FB_USED{{{1}}}", metric.name, matchers),
                  coarse(std::chrono::hours(6)), false, Measure::kUsable});
    }
    if (metric.measure > Measure::kMemory) {
      const bool is_of_pod = metric.name.starts_with("rateio_pod_");
      return ask(over_time("max", metric, matchers, coarse(std::chrono::hours(is_of_pod ? 1 : 6))));
    }
    // A plain range query would skip the samples between its steps, and their peaks with them.
    Query peaks = over_time("max", metric, matchers, step);
    if (metric.measure == Measure::kMemory) return ask(peaks);
    if (!RATEIO_TRY(ask(over_time("avg", metric, matchers, step)))) return false;
    peaks.is_peak = true;
    return ask(peaks);
  }

  // In pieces that it sizes by the answers so far.
  Result<bool> ask(const Query& query) {
    const usage::Period& period = recorder_.terms.period;
    bool has_any = false;
    int64_t steps = kFirstSteps;
    // Each point is at the last second of its step.
    const Moment end = period.to - Seconds(1);
    Moment first = end - (end - period.from) / query.step * query.step;
    while (first <= end) {
      const Moment last = std::min(end, first + (steps - 1) * query.step);
      const std::vector<Series> piece =
          RATEIO_TRY(client_.range(query.expression, first, last, query.step));
      int64_t points = 1;
      for (const Series& series : piece) {
        RATEIO_TRY(record(query, series));
        points += std::ssize(series.samples);
      }
      has_any |= !piece.empty();
      first = last + query.step;
      steps = std::clamp<int64_t>(steps * kPointsAPiece / points, 1, steps * 8);
    }
    return has_any;
  }

  Result<> record(const Query& query, const Series& series) {
    if (series.samples.empty()) return {};
    Channel channel =
        RATEIO_TRY(open_series(recorder_, query.metric, series.labels, series.samples.back().value));
    if (channel.readings == nullptr) return {};
    channel.is_peak = query.is_peak;
    channel.measure = query.measure.value_or(channel.measure);
    for (const auto& [time, value] : series.samples) {
      recorder_.add(channel, static_cast<double>(time.time_since_epoch().count()), value);
    }
    return recorder_.status();
  }

  Result<> ask_about(std::string_view metric, std::string_view label,
                     const std::set<std::string>& names) {
    std::vector<std::string> batches;
    for (const std::string& name : names) {
      // Kubernetes allows no other, and these are safe in a query.
      if (name.empty() ||
          name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-") != std::string::npos) {
        continue;
      }
      if (batches.empty() || batches.back().size() > kLongestNames) {
        batches.push_back(name);
      } else {
        batches.back().append("|").append(name);
      }
    }
    for (const std::string& batch : batches) {
      RATEIO_TRY(ask(over_time("max", *find_metric(metric), fmt::format("{}=~\"{}\"", label, batch),
                               coarse(std::chrono::days(1)))));
    }
    return {};
  }

  Recorder& recorder_;
  usage::promql::Client& client_;
  std::string matchers_;
};

}  // namespace

Result<> read_prometheus(Recorder& recorder, usage::promql::Client& client,
                         const std::string& matchers) {
  Asker asker(recorder, client, matchers);
  RATEIO_TRY(asker.ask_cards());
  if (recorder.cells == 0) {
    const usage::Calendar calendar;
    return fail(Code::kNotFound,
                "Prometheus has no DCGM_FI_DEV_GPU_UTIL, DCGM_FI_DEV_FB_USED or rateio_pod_gpu_* "
                "from {} to {}{}; check that it scrapes dcgm-exporter or `rateio agent`",
                calendar.time_name(recorder.terms.period.from),
                calendar.time_name(recorder.terms.period.to),
                matchers.empty() ? "" : " that fits --match");
  }
  if (const Result<> asked = asker.ask_owners(); !asked) {
    recorder.warn("The pods' owners may be missing: " + asked.error().message);
  }
  for (const std::string& warning : client.warnings()) recorder.warn("Prometheus warns: " + warning);
  return {};
}

}  // namespace rateio::plan::advise::sources
