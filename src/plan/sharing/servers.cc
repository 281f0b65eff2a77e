#include "plan/sharing/servers.h"

#include <algorithm>
#include <cmath>

namespace rateio::plan::sharing {
namespace {

Duration from_seconds(double seconds) {
  return Duration(std::llround(std::min(seconds, 1e9) * 1e9));
}

// One server's requests, from their arrival to their answer. Times are in seconds.
class Line {
 public:
  // Without `keeps_latencies` it only counts.
  Line(const Server& server, const Window& window, uint64_t seed, bool keeps_latencies)
      : server_(server),
        window_(window),
        keeps_latencies_(keeps_latencies),
        next_(server.stream.at(0)),
        random_(seed) {}

  // When the first request that is in no batch arrives. Infinite after the last.
  double next_arrival() const { return next_ < window_.end ? next_ : HUGE_VAL; }

  // Forms a batch at `now`, which is not before next_arrival(), and returns how long it runs.
  double start(double now) {
    batch_.clear();
    while (batch_.size() < server_.batch && next_arrival() <= now) {
      batch_.push_back(next_);
      next_ = server_.stream.at(++taken_);
    }
    const serving::Timing& timing = server_.timing;
    double run = to_seconds(timing.curve(batch_.size())) * server_.stretch;
    if (timing.spread > 0) {
      const double variance = std::log1p(timing.spread * timing.spread);
      run *= std::exp(std::sqrt(variance) * noise_(random_) - variance / 2);
    }
    if (server_.is_card) return run;
    return run + to_seconds(timing.overhead.run + timing.overhead.request * batch_.size());
  }

  // Answers the batch that was started last.
  void finish(double now) {
    const serving::Overhead& overhead = server_.timing.overhead;
    if (server_.is_card) now += to_seconds(overhead.run + overhead.request);
    const double slo = to_seconds(server_.slo);
    for (const double arrival : batch_) {
      if (arrival < window_.start) continue;
      ++outcome_.requests;
      if (now - arrival <= slo) ++outcome_.on_time;
      if (keeps_latencies_) outcome_.latency.add(from_seconds(now - arrival));
    }
  }

  const Outcome& outcome() const { return outcome_; }

 private:
  const Server& server_;
  Window window_;
  bool keeps_latencies_;
  uint64_t taken_ = 0;
  double next_;
  std::vector<double> batch_;
  Outcome outcome_;
  std::minstd_rand random_;
  std::normal_distribution<double> noise_;
};

// Stops early once more than `most_late` were late.
void run_alone(Line& line, uint32_t lanes, double most_late) {
  std::vector<double> free_at(lanes);
  while (std::isfinite(line.next_arrival()) &&
         static_cast<double>(line.outcome().requests - line.outcome().on_time) <= most_late) {
    double& lane = *std::ranges::min_element(free_at);
    lane = std::max(lane, line.next_arrival());
    lane += line.start(lane);
    line.finish(lane);
  }
}

struct SlicedProcess {
  Line line;
  // Of the batch that it is running.
  double left = 0;
  double run = 0;

  double ready_at() const { return left > 0 ? 0 : line.next_arrival(); }

  // Works from `now` until `end` or until it has nothing to do, and returns when that is.
  double work(double now, double end) {
    while (now < end && ready_at() <= now) {
      if (left <= 0) left = run = line.start(now);
      // What rounding leaves of a run must not cost it another round.
      if (now + left > end + 1e-7) {
        left -= end - now;
        return end;
      }
      now += std::exchange(left, 0);
      line.finish(now);
    }
    return now;
  }
};

}  // namespace

Server make_server(const Problem& problem, size_t service, const serving::Measurement& row) {
  const Service& own = problem.services[service];
  serving::Timing timing = *own.profile.timing(row.slices, row.processes);
  timing.overhead = own.overhead;
  return {.stream = {&own.traffic},
          .slo = own.workload.slo,
          .timing = std::move(timing),
          .batch = row.batch,
          .lanes = row.processes * problem.hardware.lanes,
          .is_card = problem.hardware.is_card};
}

Window window_for(std::span<const Server> servers, double requests) {
  constexpr double kSlosToSettle = 20;
  constexpr double kFewestOfModel = 200;
  constexpr double kMostTimes = 4;
  // Ten years, so that every time fits a Time.
  constexpr double kLongest = 3e8;
  double rate = 0;
  double settling = 0;
  double wanted = 0;
  double recorded = 0;
  for (const Server& server : servers) {
    const Stream& stream = server.stream;
    rate += stream.rate();
    if (stream.traffic->is_recorded()) recorded += stream.rate() * stream.lap();
    settling = std::max(settling, kSlosToSettle * to_seconds(server.slo));
    wanted = std::max({wanted, stream.traffic->is_recorded() ? stream.lap() : 0,
                       kFewestOfModel * stream.share / stream.rate()});
  }
  const double usual = requests / rate;
  const double most = std::max(kMostTimes * usual, recorded / rate);
  const double length = std::min(std::clamp(std::max(wanted, settling), usual, most), kLongest);
  return {.start = length / 10, .end = length * 1.1, .is_short = length < settling};
}

Outcome simulate_alone(const Server& server, const Window& window, uint64_t seed) {
  Line line(server, window, seed, true);
  run_alone(line, server.lanes, HUGE_VAL);
  return line.outcome();
}

bool keeps_slo_alone(const Server& server, const Window& window, uint64_t seed) {
  Line line(server, window, seed, false);
  const double most_late = 1.5 * (1 - kAttainment) * server.stream.rate() * window.end;
  run_alone(line, server.lanes, most_late);
  return !std::isfinite(line.next_arrival()) && line.outcome().attainment() >= kAttainment;
}

serving::Served simulate_time_slices(std::span<const Server> servers, const Window& window,
                                     const Assumptions& assumptions) {
  // A long run takes fewer and longer turns, with switches to match, which bounds the steps.
  constexpr double kMostTurnsInRun = 64;
  const double slice = to_seconds(assumptions.time_slice);
  std::vector<SlicedProcess> processes;
  for (const Server& server : servers) {
    processes.push_back({Line(server, window, assumptions.seed + processes.size(), true)});
  }
  double now = 0;
  for (size_t holder = 0;;) {
    double first_ready = HUGE_VAL;
    double shortest_run = HUGE_VAL;
    for (const SlicedProcess& process : processes) {
      first_ready = std::min(first_ready, process.ready_at());
      if (process.ready_at() <= now) {
        shortest_run = std::min(shortest_run, process.left > 0 ? process.run : 0);
      }
    }
    if (!std::isfinite(first_ready)) break;
    now = std::max(now, first_ready);
    const double turns =
        std::isfinite(shortest_run) ? std::max(1.0, shortest_run / kMostTurnsInRun / slice) : 1;
    size_t next = (holder + 1) % processes.size();
    while (processes[next].ready_at() > now) next = (next + 1) % processes.size();
    if (std::exchange(holder, next) != next) now += turns * to_seconds(assumptions.switch_time);
    now = processes[next].work(now, now + turns * slice);
  }
  serving::Served served{.length = from_seconds(now - window.start)};
  for (const SlicedProcess& process : processes) served.models.push_back(process.line.outcome());
  return served;
}

double highest_that_holds(double floor, double top, const std::function<bool(double)>& holds) {
  constexpr double kPrecision = 1.02;
  if (top <= floor) return floor;
  // Something that is better than what is known is rare, so that is asked first.
  double low = floor > 0 ? std::min(floor * kPrecision, top) : 0;
  if (floor > 0 && !holds(low)) return floor;
  if (low == top || holds(top)) return top;
  double high = top;
  for (const double part : {0.92, 0.78, 0.5, 0.2, 0.04, 0.004, 0.0004}) {
    if (part * top <= low) break;
    if (holds(part * top)) {
      low = part * top;
      break;
    }
    high = part * top;
  }
  while (low > 0 && high > low * kPrecision) {
    const double middle = std::sqrt(low * high);
    (holds(middle) ? low : high) = middle;
  }
  return low;
}

}  // namespace rateio::plan::sharing
