#include "plan/advise/sources/live.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <future>

#include "plan/advise/sources/series.h"

namespace rateio::plan::advise::sources {
namespace {

using usage::promql::Access;
using usage::promql::Series;

// An answer of this many points is about 5 MB, and well within what servers allow by default.
constexpr int64_t kPointsAPiece = 250'000;
// So that the server works on one while we read another.
constexpr size_t kPiecesAtOnce = 2;
constexpr int64_t kFirstSteps = 30;
// An empty piece says nothing of the next, as where a period starts before the server's past.
constexpr int64_t kMostStepsAPiece = 1440;
// So that the address of a query passes proxies.
constexpr size_t kLongestNames = 2500;

struct Query {
  const Metric& metric;
  std::string expression;
  Seconds step;
  bool is_peak = false;
  std::optional<Measure> measure;
};

struct Piece {
  std::vector<Series> series;
  std::set<std::string> warnings;
  int64_t steps = 0;
};

Result<Piece> fetch(const Access& access, const Query& query, Moment first, Moment last) {
  usage::promql::Client client(access);
  std::vector<Series> series = RATEIO_TRY(client.range(query.expression, first, last, query.step));
  return Piece{std::move(series), client.warnings(), (last - first) / query.step + 1};
}

class Asker {
 public:
  Asker(Recorder& recorder, const Access& access, std::string matchers)
      : recorder_(recorder), access_(access), matchers_(std::move(matchers)) {}

  Result<> ask_cards() {
    const Metric& usage = *find_metric("DCGM_FI_DEV_GPU_UTIL");
    const bool has_usage = RATEIO_TRY(ask_metric(usage, matchers_));
    for (const Metric& metric : known_metrics()) {
      if (!metric.tool || &metric == &usage) continue;
      const bool is_for_mig = metric.measure == Measure::kEngine && has_usage;
      std::ignore =
          RATEIO_TRY(ask_metric(metric, is_for_mig ? R"(GPU_I_ID!="",)" + matchers_ : matchers_));
    }
    return {};
  }

  // Only of the pods on cards, since a cluster has many more.
  Result<> ask_owners() {
    std::set<std::string> pods;
    for (const auto& [subject, readings] : recorder_.subjects) pods.insert(subject.pod);
    RATEIO_TRY(ask_about("kube_pod_owner", "pod", pods));
    RATEIO_TRY(
        ask_about("kube_pod_container_resource_requests", R"(resource=~"cpu|memory",pod)", pods));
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
  static Query over_time(std::string_view function, const Metric& metric, std::string_view matchers,
                         Seconds step) {
    return {
        metric,
        fmt::format("{}_over_time({}{{{}}}[{}s])", function, metric.name, matchers, step.count()),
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
      return ask({metric,
                  fmt::format("{0}{{{1}}} + DCGM_FI_DEV_FB_USED{{{1}}}", metric.name, matchers),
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
    std::deque<std::future<Result<Piece>>> asked;
    while (first <= end || !asked.empty()) {
      while (first <= end && asked.size() < kPiecesAtOnce) {
        const Moment last = std::min(end, first + (steps - 1) * query.step);
        asked.push_back(std::async(std::launch::async, fetch, access_, query, first, last));
        first = last + query.step;
      }
      const Piece piece = RATEIO_TRY(asked.front().get());
      asked.pop_front();
      int64_t points = 1;
      for (const Series& series : piece.series) {
        RATEIO_TRY(record(query, series));
        points += std::ssize(series.samples);
      }
      for (const std::string& warning : piece.warnings)
        recorder_.warn("Prometheus warns: " + warning);
      has_any |= !piece.series.empty();
      steps = std::clamp<int64_t>(piece.steps * kPointsAPiece / points, 1,
                                  std::min(piece.steps * 8, kMostStepsAPiece));
    }
    return has_any;
  }

  Result<> record(const Query& query, const Series& series) {
    if (series.samples.empty()) return {};
    Channel channel = RATEIO_TRY(
        open_series(recorder_, query.metric, series.labels, series.samples.back().value));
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
      std::ignore = RATEIO_TRY(
          ask(over_time("max", *find_metric(metric), fmt::format("{}=~\"{}\"", label, batch),
                        coarse(std::chrono::days(1)))));
    }
    return {};
  }

  Recorder& recorder_;
  const Access& access_;
  std::string matchers_;
};

}  // namespace

Result<> read_prometheus(Recorder& recorder, const Access& access, const std::string& matchers) {
  Asker asker(recorder, access, matchers);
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
  return {};
}

}  // namespace rateio::plan::advise::sources
