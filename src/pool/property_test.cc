// Random events against one pool. RATEIO_SEED=N repeats a single seed, and RATEIO_TEST_SEEDS=N runs
// that many. With either, the future is played out after every event.
#include <cstdlib>

#include "pool/simulation_test.h"

namespace rateio::pool::property_test {
namespace {

constexpr size_t kTenants = 3;

class RandomWorld {
 public:
  explicit RandomWorld(uint64_t seed)
      : random_(seed), settings_(first_settings()), sim_({.tenants = {}}, 1 + below(16)) {
    // Each is what it is for the whole of a seed, which the future's copy relies on too.
    sim_.footprint = [](ModelId model) {
      const Bytes weights{uint64_t{100} << index_of(model) / 2 % 3};
      return Footprint{weights, weights + Bytes{50}, 5ms, weights};
    };
    sim_.working_memory = [](const Simulation::RunRecord& run) {
      return Bytes{run.rows * run.row_size / 8};
    };
    sim_.load_time = [this](const LoadModel&) { return one_in(50) ? 3s : 1ms * below(20); };
    sim_.run_time = [this](ModelId model, uint32_t rows) {
      const Duration usual = 500us * (1 + index_of(model)) * (2 + rows);
      return one_in(50) ? usual * 100 : usual + 1us * below(500);
    };
    sim_.loads = [this](const LoadModel&) { return !one_in(5); };
    sim_.step_result = [this](const Step&) {
      StepResult result{.failed = one_in(30), .paused = one_in(3)};
      while (one_in(6)) {
        const Step next = random_step();
        if (!settings_.models[index_of(next.model)].language) result.next.push_back(next);
      }
      return result;
    };
    sim_.capacity = {.context = 64,
                     .cells = 64 + below(200),
                     .cell_size = {below(3)},
                     .seats = 1 + below(6),
                     .chunk = 64,
                     .attention_tokens = 100};
    sim_.token_time = [](uint32_t tokens, size_t lanes) {
      return Duration(1ms + 500us * tokens) / static_cast<int64_t>(lanes);
    };
    sim_.tell(settings_);
  }

  void act() {
    const uint32_t choice = below(1000);
    if (choice < 550) {
      Arrived arrived{.tenant = TenantId{below(kTenants)},
                      .step = random_step(),
                      .expiry = one_in(4) ? sim_.now() + 1ms * below(200) : kNever,
                      .asked_class = random_class(),
                      .priority = static_cast<uint8_t>(below(3))};
      if (one_in(4)) make_a_flow(arrived);
      sim_.submit(arrived, {1 + below(60), 1 + below(12), one_in(4) ? 3U : 1U, one_in(5)});
    } else if (choice < 850) {
      sim_.wait(1us * below(one_in(30) ? 500'000 : 5000));
    } else if (choice < 900) {
      sim_.tell(Cancelled{recent_request()});
    } else if (choice < 995) {
      sim_.tell(Resumed{recent_request()});
    } else if (choice < 999) {
      for (ModelSettings& model : settings_.models) {
        if (model.language) continue;
        const std::optional<WeightsId> weights = model.weights;
        model = random_model(settings_);
        model.weights = weights;
      }
      settings_.models.push_back(random_model(settings_));
      for (TenantSettings& tenant : settings_.tenants) tenant = random_tenant(settings_);
      sim_.tell(settings_);
    } else {
      sim_.tell(DeviceLost{DeviceId{below(settings_.devices.size())}});
    }
  }

  // Nothing is lost if, were no more to arrive, every request would get its answer. This plays that
  // out on a copy.
  void expect_all_would_be_answered(std::set<Outcome>& seen) const {
    Simulation future = sim_;
    future.run_time = [](ModelId, uint32_t) { return 1ms; };
    future.loads = [](const LoadModel&) { return true; };
    future.load_time = [](const LoadModel&) { return 1ms; };
    future.step_result = [](const Step&) { return StepResult{}; };
    for (size_t id = 0; id < future.requests.size(); ++id) {
      if (!future.requests[id].answer) future.tell(Resumed{RequestId{id}});
    }
    future.drain();
    for (const auto& request : future.requests) {
      ASSERT_TRUE(request.answer) << "request " << index_of(request.arrived.request) << " was lost";
      seen.insert(request.answer->outcome);
    }
    for (uint32_t device = 0; device < settings_.devices.size(); ++device) {
      const MemoryLedger::Totals& held = future.residency().ledger().of(DeviceId{device});
      // A worker still has the cells of parked sequences that have ended since its last run.
      Bytes lingering;
      for (const auto& [key, stage] : future.sequences().stages()) {
        EXPECT_EQ(stage.parked, stage.lingering);
        if (stage.device == DeviceId{device} && !settings_.devices[device].is_card)
          lingering = lingering + stage.lingering;
      }
      EXPECT_EQ(held.loading + held.working + held.leaving, lingering)
          << "memory was not given back";
      EXPECT_LE(held.weights, settings_.devices[device].budget);
    }
    for (uint32_t tenant = 0; tenant < kTenants; ++tenant) {
      EXPECT_EQ(future.residency().ledger().of(TenantId{tenant}).working, Bytes{});
    }
  }

 private:
  uint32_t below(size_t bound) { return random_() % bound; }
  bool one_in(size_t n) { return below(n) == 0; }
  RequestId recent_request() { return RequestId{sim_.requests.size() - below(20)}; }

  Class random_class() { return one_in(4) ? kClasses[below(kClassCount)] : Class::kOnline; }

  std::vector<DeviceId> random_devices(const Configured& settings) {
    if (!one_in(4)) return {};
    return {DeviceId{below(settings.devices.size())}};
  }

  TenantSettings random_tenant(const Configured& settings) {
    TenantSettings tenant{1.0 + below(5), random_class(), random_devices(settings)};
    if (one_in(4)) tenant.quota = {.requests_per_second = 1 + below(100), .burst = 1 + below(20)};
    if (one_in(4)) tenant.quota.device_time = 0.001 * (1 + below(50));
    if (one_in(4)) tenant.quota.queued = Bytes{100 + below(1000)};
    if (one_in(4)) tenant.quota.memory = Bytes{150 + below(500)};
    if (one_in(6)) tenant.quota.tokens_per_minute = 20 + below(300);
    return tenant;
  }

  ModelSettings random_model(const Configured& settings) {
    return {
        .slo = one_in(3) ? std::nullopt : std::optional<Duration>(1ms * (1 + below(100))),
        .shed = !one_in(4),
        .max_queue = 1 + below(30),
        .highest_class = random_class(),
        .interruptible = !one_in(8),
        .devices = random_devices(settings),
        .load =
            one_in(8) ? ModelSettings::Load::kPinned : static_cast<ModelSettings::Load>(below(2)),
        .unload_after = one_in(4) ? std::optional<Duration>(1ms * (1 + below(100))) : std::nullopt,
        .weights =
            settings.models.size() == 1 && one_in(2) ? std::optional(WeightsId{}) : std::nullopt};
  }

  Configured first_settings() {
    Configured settings{.max_queued = {500 + below(5000)},
                        .tenants = {},
                        .load_timeout = 10ms * (5 + below(200)),
                        .max_wait = 1ms * below(100),
                        .parked_memory = {below(500)}};
    if (one_in(3)) settings.floor = {0, 0.1 * below(3), 0.1 * below(3)};
    for (uint32_t i = below(3); i < 3; ++i) {
      settings.devices.push_back(
          {1 + below(2), one_in(3), one_in(3) ? kUnlimited : Bytes{200 + below(600)}});
    }
    for (uint32_t i = below(3); i < 5; ++i) settings.models.push_back(random_model(settings));
    if (one_in(2)) {
      settings.models.back().weights.reset();
      settings.models.back().language = {one_in(2) ? std::optional<Duration>(1ms * (1 + below(20)))
                                                   : std::nullopt};
    }
    while (settings.tenants.size() < kTenants) settings.tenants.push_back(random_tenant(settings));
    return settings;
  }

  Step random_step() {
    const uint32_t shape = below(3);
    const ModelId model{below(settings_.models.size())};
    return {.model = model,
            .rows = one_in(4) ? 1 + below(20) : 1,
            .row_size = (uint64_t{16} << shape) + uint64_t{below(3)} * below(30),
            .batch_key = settings_.models[index_of(model)].language || one_in(8)
                             ? std::nullopt
                             : std::optional<uint64_t>(shape),
            .bytes = {below(100)},
            .is_retry = one_in(20),
            .stages_after = below(3)};
  }

  // Its later steps are as random as any, so they seldom keep to its stops.
  void make_a_flow(Arrived& arrived) {
    for (uint32_t count = 1 + below(4); count > 0; --count) {
      const Step step = random_step();
      if (settings_.models[index_of(step.model)].language) continue;
      arrived.stops.push_back({step.model, step.stages_after, step.rows});
      if (!one_in(3)) arrived.first.push_back(step);
    }
  }

  std::mt19937_64 random_;
  Configured settings_;
  Simulation sim_;
};

TEST(PoolProperty, NoRequestIsLostOrAnsweredTwice) {
  const char* chosen = std::getenv("RATEIO_SEED");
  const uint64_t first = chosen != nullptr ? std::stoull(chosen) : 0;
  const char* asked = std::getenv("RATEIO_TEST_SEEDS");
  uint64_t seeds = chosen != nullptr ? 1 : 100;
  if (asked != nullptr) seeds = std::stoull(asked);
  const bool is_usual = chosen == nullptr && asked == nullptr;
  // Playing the future out is nearly all of the cost, and a request that is lost mostly stays so.
  const int stride = is_usual ? 16 : 1;
  std::set<Outcome> seen;
  for (uint64_t seed = first; seed < first + seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE("RATEIO_SEED=" + std::to_string(seed));
    RandomWorld world(seed);
    for (int step = 1; step <= 400 && !HasFailure(); ++step) {
      world.act();
      if (step % stride == 0) world.expect_all_would_be_answered(seen);
    }
  }
  if (is_usual) {
    EXPECT_EQ(seen.size(), index_of(Outcome::kUnavailable) + 1) << "some outcome never came up";
  }
}

}  // namespace
}  // namespace rateio::pool::property_test
