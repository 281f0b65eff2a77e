// bench_replay: one model's measured run times and a trace's arrivals, on a simulated clock,
// through the server's scheduler and through fixed-delay batching.
//
// bench/card_replay.py reads the published files and drives it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "replay/fixed_delay.h"
#include "replay/read_line.h"
#include "replay/through_pool.h"

namespace rateio::bench {
namespace {

constexpr std::string_view kUsage = R"(Usage: bench_replay <CASE

CASE has five lines of numbers, with times in seconds: the SLO and Rateio's max_batch; the loads to
try, as parts of capacity; the measured batch sizes, from 1; their run times; the arrival times.
The answer is a line of JSON.
)";

constexpr double kPromised = 0.99;
constexpr double kMostRows = 65'536;
constexpr double kLargestNumber = 1e6;

struct Case {
  Curve curve;
  Duration slo{};
  uint32_t max_batch = 1;
  std::vector<double> loads;
  std::vector<Duration> trace;

  double capacity() const { return curve.capacity(slo); }
  Workload at(double load) const { return sped_up(curve, slo, trace, load * capacity()); }
};

Result<Case> read_case() {
  const auto duration = [](double seconds) { return scaled(std::chrono::seconds(1), seconds); };
  const auto terms = RATEIO_TRY(read_line("the SLO and max_batch", 1e-6, kMostRows));
  const auto loads = RATEIO_TRY(read_line("the loads", 0.001, 100));
  const auto rows = RATEIO_TRY(read_line("the batch sizes", 1, kMostRows));
  const auto times = RATEIO_TRY(read_line("the run times", 1e-6, 60));
  auto arrivals = RATEIO_TRY(read_line("the arrival times", 0, kLargestNumber));
  if (terms.size() != 2 || terms[1] < 1) {
    return fail(Code::kInvalid, "the first line must be the SLO, and a max_batch of at least 1");
  }
  if (rows.front() != 1 || rows.size() != times.size() || times.front() > terms[0]) {
    return fail(Code::kInvalid,
                "each batch size needs a run time, and the first size must be 1 "
                "and run within the SLO");
  }
  std::map<uint32_t, Duration> measured;
  for (size_t i = 0; i < rows.size(); ++i) {
    measured.emplace(static_cast<uint32_t>(rows[i]), duration(times[i]));
  }
  std::vector<Duration> trace(arrivals.size());
  std::ranges::sort(arrivals);
  std::ranges::transform(arrivals, trace.begin(), duration);
  if (trace.front() == trace.back()) {
    return fail(Code::kInvalid, "the trace needs arrivals at two different times");
  }
  return Case{Curve(measured), duration(terms[0]), static_cast<uint32_t>(terms[1]), loads, trace};
}

// To within a thousandth of capacity, by bisection.
double highest_load(const std::function<double(double load)>& on_time) {
  double kept = 0;
  for (int parts = 1; parts <= 1024; parts *= 2) {
    const double step = 1.0 / parts;
    if (on_time(kept + step) >= kPromised) kept += step;
  }
  return kept;
}

std::string json_of(const Tuned& tuned) {
  const auto& [max_batch, delay, timeout] = tuned.setting;
  return fmt::format(R"({{"on_time": {}, "max_batch": {}, "delay": {}, "timeout": {}}})",
                     tuned.on_time, max_batch, to_seconds(delay),
                     timeout ? fmt::to_string(to_seconds(*timeout)) : "null");
}

// `play` takes a load, and an on-time part beyond which it need not try.
std::string json_of(const Case& played, const std::function<Tuned(double, double)>& play) {
  std::vector<std::string> at_loads;
  at_loads.reserve(played.loads.size());
  for (const double load : played.loads) at_loads.push_back(json_of(play(load, 1)));
  const double highest = highest_load([&](double load) { return play(load, kPromised).on_time; });
  return fmt::format(R"({{"at_loads": [{}], "highest_rate": {}, "at_highest_rate": {}}})",
                     fmt::join(at_loads, ", "), highest * played.capacity(),
                     highest > 0 ? json_of(play(highest, kPromised)) : "null");
}

void print(const Case& played) {
  const auto rateio = [&](double load, double /*enough*/) {
    return Tuned{{.max_batch = played.max_batch},
                 on_time_through_pool(played.at(load), played.max_batch)};
  };
  const auto fixed = [&](bool may_time_out) {
    return json_of(played, [&](double load, double enough) {
      return tune(played.at(load), may_time_out, enough);
    });
  };
  fmt::println(R"({{"capacity": {}, "rateio": {}, "delay": {}, "delay_and_timeout": {}}})",
               played.capacity(), json_of(played, rateio), fixed(false), fixed(true));
}

}  // namespace
}  // namespace rateio::bench

int main(int argc, char** /*argv*/) {
  if (argc != 1) {
    fmt::print(stderr, "{}", rateio::bench::kUsage);
    return 2;
  }
  const auto played = rateio::bench::read_case();
  if (!played) {
    fmt::println(stderr, "error: {}", played.error().message);
    return 2;
  }
  rateio::bench::print(*played);
  return 0;
}
