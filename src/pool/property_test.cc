// Random events against one pool. RATEIO_SEED=N repeats a single seed.
#include <cstdlib>

#include "pool/simulation_test.h"

namespace rateio::pool {
namespace {

class RandomWorld {
 public:
  explicit RandomWorld(uint64_t seed)
      : random_(seed), settings_(first_settings()), sim_(settings_, 1 + below(16)) {
    sim_.run_time = [this](ModelId model, uint32_t rows) {
      const Duration usual = 500us * (1 + index_of(model)) * (2 + rows);
      return one_in(50) ? usual * 100 : usual + 1us * below(500);
    };
    sim_.step_result = [this](const Step&) {
      StepResult result{.failed = one_in(30), .paused = one_in(3)};
      while (one_in(6)) result.next.push_back(random_step());
      return result;
    };
  }

  void act() {
    const uint32_t choice = below(1000);
    if (choice < 550) {
      const auto timeout = one_in(4) ? std::optional(1ms * below(200)) : std::nullopt;
      sim_.send(random_step(), timeout, TenantId{below(3)});
    } else if (choice < 850) {
      sim_.wait(1us * below(one_in(30) ? 500'000 : 5000));
    } else if (choice < 900) {
      sim_.tell(Cancelled{recent_request()});
    } else if (choice < 995) {
      sim_.tell(Resumed{recent_request()});
    } else if (choice < 999) {
      for (ModelSettings& model : settings_.models) model = random_model();
      settings_.models.push_back(random_model());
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
    future.step_result = [](const Step&) { return StepResult{}; };
    for (size_t id = 0; id < future.requests.size(); ++id) {
      if (!future.requests[id].answer) future.tell(Resumed{RequestId{id}});
    }
    future.drain();
    for (const auto& request : future.requests) {
      ASSERT_TRUE(request.answer) << "request " << index_of(request.arrived.request) << " was lost";
      seen.insert(request.answer->outcome);
    }
  }

 private:
  uint32_t below(size_t bound) { return random_() % bound; }
  bool one_in(size_t n) { return below(n) == 0; }
  RequestId recent_request() { return RequestId{sim_.requests.size() - below(20)}; }

  ModelSettings random_model() {
    return {.slo = one_in(3) ? std::nullopt : std::optional<Duration>(1ms * (1 + below(100))),
            .shed = !one_in(4),
            .max_queue = 1 + below(60)};
  }

  Configured first_settings() {
    Configured settings{.max_queued = {500 + below(5000)}};
    for (uint32_t i = below(3); i < 3; ++i) settings.devices.push_back({.lanes = 1 + below(2)});
    for (uint32_t i = below(3); i < 3; ++i) settings.models.push_back(random_model());
    return settings;
  }

  Step random_step() {
    const uint32_t shape = below(3);
    return {.model = ModelId{below(settings_.models.size())},
            .rows = one_in(4) ? 1 + below(20) : 1,
            .row_size = uint64_t{16} << shape,
            .batch_key = one_in(8) ? std::nullopt : std::optional<uint64_t>(shape),
            .bytes = {below(100)},
            .is_retry = one_in(20)};
  }

  std::mt19937_64 random_;
  Configured settings_;
  Simulation sim_;
};

TEST(PoolProperty, AfterEveryStepNoRequestIsLostOrAnsweredTwice) {
  const char* chosen = std::getenv("RATEIO_SEED");
  const uint64_t first = chosen != nullptr ? std::stoull(chosen) : 0;
  const uint64_t seeds = chosen != nullptr ? 1 : 100;
  std::set<Outcome> seen;
  for (uint64_t seed = first; seed < first + seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE("RATEIO_SEED=" + std::to_string(seed));
    RandomWorld world(seed);
    for (int step = 0; step < 400 && !HasFailure(); ++step) {
      world.act();
      world.expect_all_would_be_answered(seen);
    }
  }
  if (chosen == nullptr) {
    EXPECT_EQ(seen.size(), index_of(Outcome::kUnavailable) + 1) << "some outcome never came up";
  }
}

}  // namespace
}  // namespace rateio::pool
