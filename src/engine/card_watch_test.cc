#include "engine/card_watch.h"

#include <gmock/gmock.h>
#include <stand_ins/machine.h>

#include <condition_variable>
#include <map>

#include "base/clock.h"
#include "device/cuda/cards.h"
#include "device/cuda/context.h"
#include "engine/devices.h"
#include "engine/engine.h"
#include "engine/mailbox_thread.h"

namespace rateio::engine::card_watch_test {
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
  show({card(kFirst, "total=100 used=1"), card(kSecond, "total=100 used=2 busy=50 limit=700000")});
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
  // As perf_analyzer reads them: one label, and no exponent.
  const std::string label = std::string("{gpu_uuid=\"GPU-") + kSecond + "\"} ";
  EXPECT_THAT(text, HasSubstr("\nnv_gpu_utilization" + label + "0.500000\n"));
  EXPECT_THAT(text, HasSubstr("\nnv_gpu_memory_used_bytes" + label + "2097152\n"));
  EXPECT_THAT(text, HasSubstr("\nnv_gpu_memory_total_bytes" + label + "104857600\n"));
  EXPECT_THAT(text, HasSubstr("\nnv_gpu_power_limit" + label + "700\n"));
}

TEST_F(Watch, LosesACardOnWhichAKernelHasFaultedThoughNvmlSeesNothingWrong) {
  const auto fault = reinterpret_cast<void (*)(int, int)>(
      dlsym(dlopen(STAND_IN_DRIVER, RTLD_NOW), "stand_in_fault"));
  constexpr int kNotReady = 600;
  constexpr int kIllegalAddress = 700;
  show({card(kFirst, "total=100 used=1"), card(kSecond, "total=100 used=1")});
  const device::OnCard in_use(1);
  fault(1, kNotReady);
  start();
  EXPECT_FALSE(after(2, kGpu1)[kGpu1].back().lost);
  fault(1, kIllegalAddress);
  Readings all = readings.once([](Readings& seen) { return seen[kGpu1].back().lost.has_value(); });
  EXPECT_THAT(all[kGpu1].back().lost.value_or(""), HasSubstr("an illegal memory access"));
  EXPECT_FALSE(after(2, kGpu0)[kGpu0].back().lost);
  fault(1, 0);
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

// Loads and unloads at once, and leaves its runs for the test to finish.
class FakeWorker : public Worker {
 public:
  static constexpr Bytes kWeights = mebibytes(4096);

  struct Seen {
    std::vector<RunOrder> runs;
    std::vector<UnloadOrder> unloads;
  };

  explicit FakeWorker(Reporter reporter) : report_(std::move(reporter)) {}

  void send(Order order) override {
    if (const auto* load = std::get_if<LoadOrder>(&order)) {
      reports_.send(LoadReport{load->model,
                               load->device,
                               ServedModel{},
                               1ms,
                               {.weights = kWeights, .load_peak = kWeights, .is_measured = true}});
    } else if (const auto* unload = std::get_if<UnloadOrder>(&order)) {
      reports_.send(UnloadReport{unload->weights, unload->device});
      seen.change([&](Seen& all) { all.unloads.push_back(*unload); });
    } else if (const auto* run = std::get_if<RunOrder>(&order)) {
      seen.change([&](Seen& all) { all.runs.push_back(*run); });
    }
  }
  void stop() override { reports_.close(); }

  RunOrder run(size_t index) {
    return seen.once([&](Seen& all) { return all.runs.size() > index; }).runs.at(index);
  }
  void finish(const RunOrder& run) {
    reports_.send(RunReport{run.run, std::vector<backend::Tensors>(1), now(), 1ms});
  }

  Awaited<Seen> seen;

 private:
  const Reporter report_;
  MailboxThread<Report> reports_{[] {}, [this](Report report) { report_(std::move(report)); }};
};

struct Answer : ReplyStream {
  using Outcome = std::optional<Result<>>;

  void write(Result<Reply> reply) override {
    outcome.change([&](Outcome& kept) { kept = reply.transform([](const Reply&) {}); });
  }
  Result<> get() {
    return outcome.once([](const Outcome& kept) { return kept.has_value(); }).value();
  }

  Awaited<Outcome> outcome;
};

// A real engine with the models 0 and 1, on two cards of 16 GiB.
class WatchedEngine : public StandInMachine {
 protected:
  void start(const std::vector<std::string>& allowed) {
    show_cards("used=0", "used=0");
    config::Config config{.tenants = {{.name = "default", .anonymous = true}}};
    for (const char* name : {"a", "b"}) {
      // Enough of a model to be inspected.
      std::ofstream(folder / name) << "\x08\x07";
      config.models.push_back({.name = name,
                               .source = folder / name,
                               .devices = allowed,
                               .load = config::Model::Load::kOnDemand});
    }
    std::vector<device::Device> devices = open_cards();
    set_budgets(devices, std::vector<config::Device>(2)).value();
    const auto make_worker = [this](Workers::Sandbox, Worker::Reporter reporter) {
      auto made = std::make_unique<FakeWorker>(std::move(reporter));
      worker = made.get();
      return made;
    };
    engine.emplace(config, devices, permit_devices(config, devices).value(), make_worker);
    engine->start([](auto) {});
    watch_.emplace(devices, *engine, 1ms);
  }

  void show_cards(const std::string& first, const std::string& second) {
    show({card(kFirst, "total=16384 " + first), card(kSecond, "total=16384 " + second)});
  }

  std::shared_ptr<Answer> ask(uint32_t model) {
    auto answer = std::make_shared<Answer>();
    engine->submit({.step = {.model = ModelId{model}, .rows = 1},
                    .inputs = std::make_shared<backend::Tensors>(),
                    .arrived = now(),
                    .stream = answer,
                    .served = std::make_shared<ServedModel>()});
    engine->dispatch();
    return answer;
  }

  // Asks, and finishes the worker's run number `run`.
  Result<> infer(uint32_t model, size_t run) {
    const auto answer = ask(model);
    worker->finish(worker->run(run));
    return answer->get();
  }

  FakeWorker* worker = nullptr;
  std::optional<Engine> engine;

 private:
  std::optional<CardWatch> watch_;
};

TEST_F(WatchedEngine, ARequestInFlightOnALostCardIsAnsweredByAnother) {
  start({});
  const auto answer = ask(0);
  const RunOrder doomed = worker->run(0);
  const bool on_first = doomed.lane == LaneId{0};
  show_cards(on_first ? "error=15" : "", on_first ? "" : "error=15");
  const RunOrder again = worker->run(1);
  EXPECT_NE(again.lane, doomed.lane);
  // The lost card's report may yet come.
  worker->finish(doomed);
  worker->finish(again);
  EXPECT_TRUE(answer->get());
  EXPECT_EQ(engine->inferences_on(on_first ? kGpu0 : kGpu1), 0);
  EXPECT_EQ(engine->inferences_on(on_first ? kGpu1 : kGpu0), 1);
}

TEST_F(WatchedEngine, RequestsWithNoOtherCardAreToldThatTheirsIsLost) {
  start({"gpu0"});
  const auto running = ask(0);
  worker->run(0);
  const auto waiting = ask(0);
  show_cards("recovery=1", "");
  const auto expect_told = [](const Result<>& outcome) {
    ASSERT_FALSE(outcome);
    EXPECT_EQ(outcome.error().code, Code::kUnavailable);
    EXPECT_THAT(outcome.error().message, HasSubstr(R"(device "gpu0" is lost)"));
  };
  expect_told(running->get());
  expect_told(waiting->get());
  expect_told(ask(0)->get());
  expect_told(ask(1)->get());
}

TEST_F(WatchedEngine, IsNotReadyOnceEveryCardIsLost) {
  start({});
  const auto answer = ask(0);
  const bool on_first = worker->run(0).lane == LaneId{0};
  show_cards(on_first ? "error=15" : "", on_first ? "" : "error=15");
  worker->run(1);
  EXPECT_TRUE(engine->is_ready());
  show_cards("error=15", "error=15");
  EXPECT_FALSE(answer->get());
  EXPECT_FALSE(engine->is_ready());
}

TEST_F(WatchedEngine, AModelIsEvictedWhenAnotherProcessTakesItsMemory) {
  start({"gpu0"});
  ASSERT_TRUE(infer(0, 0));
  ASSERT_TRUE(infer(1, 1));
  // Another process takes 8 GiB beside our 8, and so eats into the reserve.
  show_cards("used=16384", "used=0");
  const auto seen = worker->seen.once([](FakeWorker::Seen& all) { return !all.unloads.empty(); });
  EXPECT_EQ(seen.unloads.at(0).device, kGpu0);
  EXPECT_THAT(engine->scrape(), HasSubstr("reason=\"evicted\""));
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
}  // namespace rateio::engine::card_watch_test
