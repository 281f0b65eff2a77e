#include "engine/card_watch.h"

#include <gmock/gmock.h>
#include <stand_ins/machine.h>

#include <condition_variable>
#include <map>

#include "device/cuda/cards.h"
#include "telemetry/metrics.h"

namespace rateio::engine {
namespace {

using device::CardReading;
using testing::HasSubstr;
using testing::Not;
using namespace std::chrono_literals;

constexpr DeviceId kGpu0{0};
constexpr DeviceId kGpu1{1};

std::vector<device::Device> open_cards() {
  const std::vector<device::Card> cards = device::list_cards().value();
  std::vector<device::Device> devices;
  for (const device::Card& card : cards) {
    const std::string index = std::to_string(card.index);
    devices.push_back(device::open_card("gpu" + index, index, cards).value());
  }
  return devices;
}

// What other threads write, for a test to wait on.
template <typename Value>
class Awaited {
 public:
  void change(const auto& edit) {
    const std::scoped_lock lock(mutex_);
    edit(value_);
    changed_.notify_all();
  }

  Value once(const auto& holds) {
    std::unique_lock lock(mutex_);
    EXPECT_TRUE(changed_.wait_for(lock, 30s, [&] { return holds(value_); }));
    return value_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Value value_;
};

class Watch : public StandInMachine {
 protected:
  using Readings = std::map<DeviceId, std::vector<CardReading>>;

  void start() {
    const auto keep = [this](DeviceId id, const CardReading& reading) {
      readings.change([&](Readings& all) { all[id].push_back(reading); });
    };
    watch.emplace(open_cards(), metrics.registry(),
                  CardWatch::Listener{keep, [](DeviceId) { return 0; }}, 1ms);
  }

  // Waits until the device has been read `count` more times.
  Readings after(size_t count, DeviceId id) {
    readings.change([&](Readings& all) { count += all[id].size(); });
    return readings.once([&](Readings& all) { return all[id].size() >= count; });
  }

  telemetry::Metrics metrics{{}};
  Awaited<Readings> readings;
  std::optional<CardWatch> watch;
};

TEST_F(Watch, MatchesCardsByUuidWhateverTheirOrder) {
  setenv("CUDA_VISIBLE_DEVICES", "1,0", 1);
  show({card(kFirst, "total=100 used=1"), card(kSecond, "total=100 used=2 busy=50")});
  start();
  Readings all = after(1, kGpu1);
  EXPECT_EQ(all[kGpu0].back().used, mebibytes(2));
  EXPECT_EQ(all[kGpu1].back().used, mebibytes(1));
  const std::string text = metrics.scrape();
  EXPECT_THAT(text, HasSubstr(std::string(R"(device="gpu0",driver="575.57.08",kind="card",)") +
                              R"(product="Stand-in card 1",uuid="GPU-)" + kSecond + "\"} 1\n"));
  EXPECT_THAT(text, HasSubstr("rateio_card_memory_used_bytes{device=\"gpu0\"} 2097152\n"));
  EXPECT_THAT(text, HasSubstr("rateio_card_sm_utilization_ratio{device=\"gpu0\"} 0.5\n"));
  EXPECT_THAT(text, Not(HasSubstr("utilization_ratio{device=\"gpu1\"}")));
}

TEST_F(Watch, GivesAPartOfACardNoPowerOfItsOwn) {
  const auto show_energy = [&](const std::string& millijoules) {
    show({"uuid=GPU-board milliwatts=300000 millijoules=" + millijoules,
          instance(kFirst, "slot=1 total=100 used=1"), card(kSecond, "mode=2 total=100 used=0")});
    after(3, kGpu0);
  };
  show({"uuid=GPU-board", instance(kFirst, "slot=1"), card(kSecond, "mode=2")});
  start();
  show_energy("5000");
  show_energy("9000");
  const std::string text = metrics.scrape();
  EXPECT_THAT(text, HasSubstr(R"(board="GPU-board",device="gpu0",driver="575.57.08",kind="mig")"));
  EXPECT_THAT(text, HasSubstr(R"(device="gpu1",driver="575.57.08",kind="vgpu")"));
  EXPECT_THAT(text, HasSubstr("power_watts{device=\"gpu0\",scope=\"shared_board\"} 300\n"));
  EXPECT_THAT(text, HasSubstr("joules_total{device=\"gpu0\",scope=\"shared_board\"} 4\n"));
  EXPECT_THAT(text, Not(HasSubstr("power_watts{device=\"gpu1\"")));
  EXPECT_THAT(text, Not(HasSubstr("per_joule{")));
}

TEST_F(Watch, SaysOnceThatACardIsLostAndGoesOnWithTheOthers) {
  show({card(kFirst, "total=100 used=1"), card(kSecond, "")});
  start();
  after(1, kGpu0);
  show({card(kFirst, "error=15"), card(kSecond, "")});
  const std::vector<CardReading> first = after(5, kGpu1)[kGpu0];
  EXPECT_EQ(std::ranges::count(first, first.back().lost, &CardReading::lost), 1);
  EXPECT_EQ(first.back().lost, "it has fallen off the bus");
  const std::string text = metrics.scrape();
  EXPECT_THAT(text, HasSubstr("rateio_card_lost{device=\"gpu0\"} 1\n"));
  EXPECT_THAT(text, HasSubstr("rateio_card_lost{device=\"gpu1\"} 0\n"));
  EXPECT_THAT(text, Not(HasSubstr("used_bytes{")));
}

TEST_F(Watch, WithoutNvmlHasOnlyWhatTheDriverSays) {
  start();
  const std::string text = metrics.scrape();
  EXPECT_THAT(
      text, HasSubstr(std::string(R"(kind="unknown",product="Stand-in card 0",uuid=")") + kFirst));
  EXPECT_THAT(text, Not(HasSubstr("rateio_card_lost{")));
}

TEST(CardMetrics, InferencesPerJouleAreThoseOfTheLastMinute) {
  telemetry::Metrics metrics({});
  telemetry::CardMetrics card(metrics.registry(), {.device = "gpu0"});
  const auto record = [&](Duration at, std::optional<double> joules, uint64_t inferences) {
    card.record({.time = Time(at), .joules = joules, .inferences = inferences});
    return metrics.scrape();
  };
  EXPECT_THAT(record(0s, 1000, 0), Not(HasSubstr("per_joule{")));
  EXPECT_THAT(record(30s, 1100, 800), HasSubstr("per_joule{device=\"gpu0\"} 8\n"));
  EXPECT_THAT(record(60s, 1200, 800), HasSubstr("per_joule{device=\"gpu0\"} 4\n"));
  EXPECT_THAT(record(90s, 1300, 900), HasSubstr("per_joule{device=\"gpu0\"} 0.5\n"));
  EXPECT_THAT(record(91s, std::nullopt, 900), Not(HasSubstr("per_joule{")));
  // The driver has started again.
  EXPECT_THAT(record(92s, 10, 900), Not(HasSubstr("per_joule{")));
  EXPECT_THAT(record(93s, 30, 940), HasSubstr("{device=\"gpu0\",scope=\"device\"} 320\n"));
}

}  // namespace
}  // namespace rateio::engine
