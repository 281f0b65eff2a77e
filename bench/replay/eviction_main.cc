// bench_eviction: the time that a trace of requests for many models spends loading them, on a
// simulated clock, through the server's pool and through an LRU cache.
//
// bench/eviction.py makes the traces and drives it.
#include <fmt/format.h>

#include "replay/loading.h"
#include "replay/read_line.h"

namespace rateio::bench {
namespace {

constexpr std::string_view kUsage = R"(Usage: bench_eviction <TRACE

TRACE has five lines of numbers, in bytes and seconds: the budget; each model's size; each model's
load time; each request's time, in order; each request's model, from 0. The answer is a line of JSON.
)";

Result<ModelTrace> read_trace() {
  const auto duration = [](double seconds) { return scaled(std::chrono::seconds(1), seconds); };
  const double budget = RATEIO_TRY(read_line("the budget", 1, 1e15)).front();
  const auto sizes = RATEIO_TRY(read_line("the sizes", 1, budget));
  const auto load_times = RATEIO_TRY(read_line("the load times", 0, 60));
  const auto times = RATEIO_TRY(read_line("the requests' times", 0, 1e6));
  const auto asked =
      RATEIO_TRY(read_line("the requests' models", 0, static_cast<double>(sizes.size() - 1)));
  if (sizes.size() != load_times.size() || times.size() != asked.size() ||
      !std::ranges::is_sorted(times)) {
    return fail(Code::kInvalid,
                "each size needs a load time, and each request a model and a time in order");
  }
  ModelTrace trace{.budget = {static_cast<uint64_t>(budget)}};
  for (size_t i = 0; i < sizes.size(); ++i) {
    trace.models.push_back({{static_cast<uint64_t>(sizes[i])}, duration(load_times[i])});
  }
  for (size_t i = 0; i < times.size(); ++i) {
    trace.requests.push_back({Time(duration(times[i])), static_cast<uint32_t>(asked[i])});
  }
  return trace;
}

void print(const ModelTrace& trace) {
  fmt::println(R"({{"pool": {}, "lru": {}}})", to_seconds(loading_through_pool(trace)),
               to_seconds(loading_with_lru(trace)));
}

}  // namespace
}  // namespace rateio::bench

int main(int argc, char** /*argv*/) {
  if (argc != 1) {
    fmt::print(stderr, "{}", rateio::bench::kUsage);
    return 2;
  }
  const auto trace = rateio::bench::read_trace();
  if (!trace) {
    fmt::println(stderr, "error: {}", trace.error().message);
    return 2;
  }
  rateio::bench::print(*trace);
  return 0;
}
