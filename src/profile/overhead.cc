#include "profile/overhead.h"

#include <algorithm>
#include <future>

#include "api/kserve/http_handler.h"
#include "base/clock.h"
#include "engine/engine.h"
#include "load/driver.h"

namespace rateio::profile {
namespace {

using plan::serving::Overhead;

constexpr Duration kLongestAnswer = std::chrono::minutes(10);

Duration process_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

// Over a stretch of traffic, in seconds.
struct Spent {
  double requests = 0;
  double runs = 0;
  double in_runs = 0;
  // From the start of the first run to the end of the last.
  double length = 0;
  // The server's CPU time, and the mean that the client waited.
  double cpu = 0;
  double latency = 0;
};

class RunCounter final : public engine::Observer {
 public:
  void on_run(const engine::RunEnding& run) override {
    const std::scoped_lock lock(mutex_);
    if (spent_.runs == 0) first_ = run.started;
    spent_.requests += static_cast<double>(run.run.steps.size());
    ++spent_.runs;
    spent_.in_runs += to_seconds(run.device_time);
    spent_.length = to_seconds(run.started + run.took - first_);
  }

  // Since the last call, from the thread that sends the requests, whose own time is left out.
  Spent take() {
    const std::scoped_lock lock(mutex_);
    const Duration cpu = process_cpu_time() - thread_cpu_time();
    spent_.cpu = to_seconds(cpu - std::exchange(cpu_, cpu));
    return std::exchange(spent_, {});
  }

 private:
  std::mutex mutex_;
  Spent spent_;
  Time first_;
  Duration cpu_{};
};

Overhead split(double whole, double run) {
  whole = std::max(0.0, whole);
  run = std::clamp(run, 0.0, whole);
  return {scaled(std::chrono::seconds(1), whole - run), scaled(std::chrono::seconds(1), run)};
}

// CPU time outside the runs. A lone request pays for a whole run, and batched ones share it.
Overhead overhead_on_cores(const Spent& alone, const Spent& batched) {
  const double whole = (alone.cpu - alone.in_runs) / alone.requests;
  const double saved = whole - (batched.cpu - batched.in_runs) / batched.requests;
  const double runs_each = batched.runs / batched.requests;
  // With hardly any batches the two cannot be told apart, and need not be.
  return split(whole, runs_each > 0.75 ? 0 : saved / (1 - runs_each));
}

// The host works beside a card, so what counts is how much later a lone answer comes, and how long
// the card stands idle between runs when there is always more to do.
Overhead overhead_on_a_card(const Spent& alone, const Spent& batched) {
  return split(alone.latency - alone.in_runs / alone.runs,
               (batched.length - batched.in_runs) / batched.runs);
}

Result<Overhead> send_traffic(load::Scenario& scenario, RunCounter& counter, uint32_t concurrency,
                              bool is_card) {
  const load::Interrupt never = false;
  const load::Target target = RATEIO_TRY(load::prepare(scenario, never));
  const auto spent_with = [&](uint32_t in_flight) -> Result<Spent> {
    scenario.streams.front().concurrency = in_flight;
    counter.take();
    const load::Measurement measured = load::drive(scenario, target, {}, never);
    for (const std::string& error : measured.tallies.front().first_errors()) {
      if (!error.empty()) return fail(Code::kInternal, "{}", error);
    }
    Spent spent = counter.take();
    const load::Histogram& latency = measured.tallies.front().total().latency;
    if (latency.count() == 0) return fail(Code::kInternal, "no request was answered");
    spent.latency = to_seconds(latency.mean());
    return spent;
  };
  const Spent alone = RATEIO_TRY(spent_with(1));
  const Spent batched = RATEIO_TRY(spent_with(concurrency));
  return is_card ? overhead_on_a_card(alone, batched) : overhead_on_cores(alone, batched);
}

}  // namespace

Result<Overhead> measure_overhead(config::Config config, const device::Device& device,
                                  load::Scenario scenario, uint32_t batch, Duration length) {
  const std::vector devices{device};
  config.models.front().max_batch = batch;
  net::Listener listener = RATEIO_TRY(net::Listener::open({.host = "127.0.0.1", .port = 0}));
  scenario.url.address = listener.address();
  scenario.warmup = {};
  scenario.duration = length / 2;
  scenario.timeout = kLongestAnswer;
  scenario.streams.front().model = {config.models.front().name};
  const net::HttpServer::Options options{.max_body = config.limits.request_size,
                                         .max_connections = config.limits.connections};

  const engine::Permits permits = RATEIO_TRY(engine::permit_devices(config, devices));
  RunCounter counter;
  std::promise<bool> started;
  engine::Engine engine(std::move(config), devices, permits);
  engine.observe(counter);
  engine.start([&](engine::Engine::Census census) { started.set_value(census.servable > 0); });
  if (!started.get_future().get()) return fail(Code::kInternal, "the server could not load it");

  api::kserve::HttpHandler handler(engine);
  net::HttpServer server(std::move(listener), handler, options);
  const auto concurrency =
      static_cast<uint32_t>(std::min<size_t>(2 * device.lanes.size() * batch, 256));
  Result<Overhead> overhead =
      send_traffic(scenario, counter, concurrency, device.cuda_index.has_value());
  server.drain();
  server.wait();
  engine.stop();
  return overhead;
}

}  // namespace rateio::profile
