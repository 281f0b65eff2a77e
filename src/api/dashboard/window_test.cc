#include <gmock/gmock.h>

#include <random>

#include "api/dashboard/recorder.h"

namespace rateio::api::dashboard::window_test {
namespace {

using namespace std::chrono_literals;
using ::testing::DoubleNear;
using ::testing::Pointwise;

constexpr TenantId kSearch{0};
constexpr TenantId kResearch{1};

// A device of two lanes, on a simulated clock.
struct DashboardWindow : ::testing::Test {
  void tick(int times = 1, const std::vector<engine::Occupancy::Run>& runs = {}) {
    for (Intake intake; times > 0; --times) {
      recorder.take(intake);
      window.tick(intake, runs, now += 1s);
    }
  }

  void end(TenantId tenant, const telemetry::FinishedRequest& request,
           const engine::Job* job = nullptr) {
    recorder.on_ending(
        {.tenant = tenant, .request = request, .met_slo = request.met(1s), .job = job});
  }

  void run(TenantId tenant, Time started, Duration took, Duration device_time) {
    recorder.on_run({pool::StartRun{}, started, took, device_time});
    recorder.on_charge({.tenant = tenant, .device_time = device_time});
  }

  Figures figures(std::optional<TenantId> tenant = {}) const {
    Figures sum;
    for (const auto& [topic, amount] : window.totals(tenant)) sum.add(topic, amount);
    return sum;
  }

  void expect_columns(TenantId tenant, const std::vector<double>& columns) const {
    EXPECT_THAT(window.shares({})[tenant].columns, Pointwise(DoubleNear(0.002), columns));
  }

  Time now{1h};
  Recorder recorder;
  Window window{{2}, now};
};

TEST_F(DashboardWindow, QuantilesAreThoseOfTheLastMinuteWithinTwoPercent) {
  const unsigned seed = std::random_device()();
  SCOPED_TRACE(seed);
  std::mt19937 random(seed);
  std::vector<Duration> recent;
  for (int second = 0; second < 100; ++second) {
    std::lognormal_distribution<double> nanoseconds(second < 40 ? 22 : 15, 2);
    for (auto count = random() % 50; count > 0; --count) {
      const Duration latency(std::llround(nanoseconds(random)));
      end(kSearch, {.latency = latency});
      if (second >= 40) recent.push_back(latency);
    }
    tick();
  }
  std::ranges::sort(recent);
  EXPECT_EQ(window.span(), 60s);
  EXPECT_EQ(figures().count, std::ssize(recent));
  for (const int percent : {50, 95, 99}) {
    const double exact = to_seconds(recent[(recent.size() * percent + 99) / 100 - 1]);
    EXPECT_NEAR(to_seconds(*figures().quantile(percent / 100.0)), exact, exact / 50);
  }
  tick(60);
  EXPECT_TRUE(window.totals({}).empty());
}

TEST_F(DashboardWindow, AModelIsSharedForAMinuteAfterASecondTenantsAnswer) {
  const std::array models = {ModelId{}};
  end(kResearch, {});
  tick();
  EXPECT_FALSE(window.is_shared(models));
  end(kSearch, {});
  tick(59);
  EXPECT_TRUE(window.is_shared(models));
  tick();
  EXPECT_FALSE(window.is_shared(models));
}

TEST_F(DashboardWindow, RefusalsMissAndNeitherShadowsNorLowerClassesMoveTheLatency) {
  const engine::Job shadow{.is_shadow = true};
  end(kSearch, {.latency = 5s, .first_token = 10ms});
  end(kSearch, {.outcome = telemetry::Outcome::kShed, .cause = telemetry::Cause::kNeighbour});
  end(kSearch, {.latency = 9s}, &shadow);
  end(kResearch, {.latency = 4s, .has_slo = false});
  tick();
  EXPECT_EQ(figures().count, 3);
  EXPECT_EQ(figures().refused, 1);
  EXPECT_EQ(figures().attainment(), 0.5);
  EXPECT_EQ(figures().missed_by_cause[index_of(telemetry::Cause::kNeighbour)], 1);
  EXPECT_NEAR(to_seconds(*figures().quantile(0.99)), 0.01, 0.0002);
  EXPECT_EQ(figures(kSearch).count, 2);
  EXPECT_NEAR(to_seconds(*figures(kResearch).quantile(0.99)), 4, 0.08);
}

TEST_F(DashboardWindow, ALongRunShowsWhileItLastsAndThenWhereOthersLeftItRoom) {
  const std::vector<engine::Occupancy::Run> under_way = {{.lanes = 2, .tenant = kResearch}};
  tick(2, under_way);
  const Time started = now;
  tick(2, under_way);
  for (int second = 0; second < 2; ++second) {
    for (int i = 0; i < 150; ++i) run(kSearch, now, 10ms, 10ms);
    tick(1, under_way);
  }
  expect_columns(kSearch, {0, 0, 0.75});
  expect_columns(kResearch, {0.5, 1, 0.25});

  run(kResearch, started, 4s, 4s);
  tick();
  expect_columns(kResearch, {0, 0.8, 0.2, 0});
  EXPECT_NEAR(window.shares({})[kResearch].present, 0.4, 0.002);
}

TEST_F(DashboardWindow, HistoryKeepsFiveMinutesEvenOfALongerRun) {
  run(kSearch, now, 10ms, 10ms);
  const Time started = now;
  tick(999);
  run(kResearch, started, 1000s, 1000s);
  tick();
  EXPECT_FALSE(window.shares({}).contains(kSearch));
  expect_columns(kResearch, std::vector(150, 0.5));
}

}  // namespace
}  // namespace rateio::api::dashboard::window_test
