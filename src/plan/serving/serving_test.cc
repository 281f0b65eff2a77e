#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "config/scratch_folder.h"
#include "plan/serving/device_name.h"
#include "plan/serving/pool_simulation.h"
#include "plan/serving/profile_file.h"
#include "plan/serving/simulated_lane.h"

namespace rateio::plan::serving::serving_test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Curve, RunsStraightBetweenMeasuredSizes) {
  const Curve curve({{2, 10ms}, {4, 10ms}, {8, 18ms}});
  EXPECT_EQ(curve(1), 10ms);
  EXPECT_EQ(curve(5), 12ms);
  EXPECT_EQ(curve(7), 16ms);
  EXPECT_DOUBLE_EQ(curve.capacity(10ms), 400);
  EXPECT_EQ(curve.capacity(9ms), 0);
}

TEST(DeviceName, TellsAnInstanceFromItsCard) {
  EXPECT_EQ(read_device_name("NVIDIA A100 80GB PCIe").slices, kWholeDevice);
  EXPECT_EQ(read_device_name("NVIDIA A100 80GB PCIe MIG 3g.40gb").slices, 3);
  EXPECT_EQ(read_device_name("NVIDIA A30 MIG 1g.6gb+me").product, "NVIDIA A30");
  EXPECT_EQ(read_device_name("NVIDIA A100 MIG 1c.3g.40gb").slices, std::nullopt);
}

Profile read(std::string_view text) {
  Profiles profiles;
  const Result<> added = add_profiles(text, "folder/net.csv", profiles);
  EXPECT_TRUE(added) << added.error().message;
  return profiles.models.at(0);
}

std::string refusal(std::string_view text) {
  Profiles profiles;
  const Result<> added = add_profiles(text, "net.csv", profiles);
  return added ? "it was read" : added.error().message;
}

TEST(ProfileFile, TakesRunTimesFromThroughputAndLeavesOutRowsOfZeros) {
  const Profile profile = read(
      "Mig instance,Batch size,Workload Number,Throughput,Latency\n"
      "7,4,1,1250,0.003\n7,1,1,625,0.002\n7,8,1,0,0\n1,1,2,100,0.01\n");
  EXPECT_EQ(profile.model, "net");
  EXPECT_THAT(profile.sizes(), ElementsAre(1, 7));
  EXPECT_EQ(profile.largest_size(), 7);
  EXPECT_FALSE(profile.timing(1));
  const Curve curve = profile.timing(7).value().curve;
  EXPECT_EQ(curve.most_rows(), 4);
  EXPECT_EQ(curve(1), 1600us);
}

TEST(ProfileFile, ReadsWhatASpreadsheetSaved) {
  const Profile profile = read(
      "Our model\n\nLatency_s;Batch;Throughput;Device_Kind;Memory (MiB)\n"
      "8E-05;1,00;12.500,5;CPU;1.024\n;;;;\n");
  EXPECT_FALSE(profile.is_card);
  EXPECT_EQ(profile.rows.at(0).throughput, 12500.5);
  EXPECT_EQ(profile.rows.at(0).memory, mebibytes(1024));
  EXPECT_EQ(read("batch,throughput,latency\n4,\"1,202.5\",0.003").rows.at(0).throughput, 1202.5);
}

Profile measured(uint32_t slices, double throughput) {
  return {.model = "-net",
          .source = "/models/a, \"b\".onnx",
          .device = "NVIDIA A100",
          .weights = mebibytes(90),
          .overhead = {70us, 20us},
          .inputs = "=x=1x16",
          .rows = {{.slices = slices,
                    .throughput = throughput,
                    .latency = scaled(1s, 1 / throughput),
                    .spread = 0.05,
                    .memory = mebibytes(100)}}};
}

TEST(ProfileFile, ReadsBackWhatItWroteAndWritesNoFormula) {
  const Profile written = measured(3, 200);
  const std::string csv = to_csv(written);
  EXPECT_THAT(csv, HasSubstr("'=x=1x16"));
  const Profile profile = read(csv);
  EXPECT_EQ(profile.model, written.model);
  EXPECT_EQ(profile.source, written.source);
  EXPECT_EQ(profile.overhead.request, 70us);
  EXPECT_EQ(to_csv(profile), csv);
}

TEST(ProfileFile, SizesAddUpAndANewRunReplacesItsOwn) {
  const Profile joined = read(to_csv(measured(3, 200)) + to_csv(measured(1, 80)));
  const Profile profile = updated(joined, measured(3, 250));
  EXPECT_THAT(profile.sizes(), ElementsAre(1, 3));
  EXPECT_EQ(profile.rows.at(0).throughput, 80);
  EXPECT_EQ(profile.rows.at(1).throughput, 250);
}

TEST(ProfileFile, RefusesWhatWouldBeMisread) {
  Profile elsewhere = measured(1, 80);
  elsewhere.device = "NVIDIA H100";
  const std::string own = to_csv(measured(3, 200));
  EXPECT_THAT(refusal(own + to_csv(elsewhere)),
              HasSubstr("row 4: model \"-net\" is on \"NVIDIA H"));
  EXPECT_THAT(refusal(own + to_csv(measured(3, 201))), HasSubstr("another throughput"));
  const std::string head = "batch,throughput,latency,rateio_profile\n";
  EXPECT_THAT(refusal(head + "1,200,5,1"), HasSubstr("latency in seconds"));
  EXPECT_THAT(refusal(head + "1,,0.005,1"), HasSubstr("is missing"));
  EXPECT_THAT(refusal(head + "1,-200,0.005,1"), HasSubstr("row 2, column \"throughput\""));
  EXPECT_THAT(refusal(head + "0,200,0.005,1"), HasSubstr("at least 1"));
  EXPECT_THAT(refusal(head + "1,200,0.005,2"), HasSubstr("later version"));
  EXPECT_THAT(refusal(head + "1,0,0,1"), HasSubstr("no row that was measured"));
}

using ProfileFolder = config::ScratchFolder;

TEST_F(ProfileFolder, AddsUpAndWarnsOfWhatLooksAmiss) {
  write("three.csv", to_csv(measured(3, 200)));
  write("one.CSV", to_csv(measured(1, 80)));
  write("typed.csv", "model,batch,throughput,latency\nb,1,100,0.01\nb.,2,100,0.02\n");
  write("workloads.csv", "model,rate,slo_ms\nb,10,100\n");
  write("._one.csv", "throughput");
  const Profiles profiles = read_profiles(folder).value();
  EXPECT_THAT(profiles.models.at(0).sizes(), ElementsAre(1, 3));
  EXPECT_THAT(profiles.warnings, ElementsAre(HasSubstr("workloads.csv: is passed over"),
                                             HasSubstr("\"b.\" has no row for a batch of 1")));
}

TEST(ProfileFile, ReadsThePublishedProfiles) {
  const char* given = std::getenv("RATEIO_TEST_DATA");
  // This program is build/PRESET/tests/plan_test.
  const auto checkout = std::filesystem::canonical("/proc/self/exe").parent_path() / "../../..";
  const auto folder = checkout / (given ? given : "../shared/data") / "a100-profiles";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "RATEIO_TEST_DATA has no a100-profiles";
  const Profiles profiles = read_profiles(folder).value();
  EXPECT_EQ(profiles.models.size(), 11);
  EXPECT_THAT(profiles.warnings, ElementsAre());
  ASSERT_NE(profiles.find("ResNet50"), nullptr);
  EXPECT_THAT(profiles.find("resnet50")->sizes(), ElementsAre(1, 2, 3, 4, 7));
}

TEST(SimulatedLane, ARunWaitsForItsOvertakerAndForTheServer) {
  SimulatedLane lane(false);
  lane.start(RunId{1}, 1, 10ms, Time(0ms));
  lane.start(RunId{2}, 1, 2ms, Time(4ms));
  lane.interrupt(1ms, Time(5ms));
  ASSERT_EQ(lane.next_end(), Time(7ms));
  EXPECT_EQ(lane.finish(Time(7ms)).run, RunId{2});
  ASSERT_EQ(lane.next_end(), Time(13ms));
  EXPECT_EQ(lane.finish(Time(13ms)).device_time, 10ms);
  lane.interrupt(2ms, Time(20ms));
  EXPECT_EQ(lane.busy(Time(30ms)), 15ms);
}

// It runs one request at a time, in 10 ms.
Deployment::Model plain(Duration slo, std::vector<uint32_t> devices = {}) {
  return {.timing = {Curve({{1, 10ms}})}, .slo = slo, .devices = std::move(devices)};
}

load::Arrivals poisson(double rate) { return {.first_rate = rate, .last_rate = rate}; }

Served serve(const Deployment& deployment, const std::vector<double>& rates, Duration length) {
  std::vector<Requests> requests;
  requests.reserve(rates.size());
  for (const double rate : rates) {
    requests.push_back(
        draw_requests(poisson(rate), length / 10, length, 1, std::to_string(requests.size())));
  }
  return simulate_pool(deployment, requests);
}

double busy_part(const Served& served, size_t device) {
  return to_seconds(served.busy.at(device)) / to_seconds(served.length);
}

// By Pollaczek and Khinchine, the mean wait at half load is (1 + spread²) / 2 runs.
TEST(PoolSimulation, WaitsAreThoseOfQueueingTheory) {
  for (const double spread : {0.0, 0.5}) {
    Deployment card{.devices = {{}}, .models = {plain(1s)}};
    card.models[0].timing.spread = spread;
    const Served served = serve(card, {50}, 600s);
    EXPECT_NEAR(1000 * to_seconds(served.models[0].latency.mean()), 15 + 5 * spread * spread, 0.4);
    EXPECT_NEAR(busy_part(served, 0), 0.5, 0.01);
    EXPECT_EQ(served.models[0].attainment(), 1);
  }
}

TEST(PoolSimulation, AnOverloadIsShedAndSparesADeviceApart) {
  const Deployment two{.devices = {{}, {}}, .models = {plain(100ms, {1}), plain(100ms, {0})}};
  const Served served = serve(two, {200, 10}, 20s);
  EXPECT_NEAR(served.models[0].attainment(), 0.5, 0.03);
  EXPECT_GT(served.models[0].refused, served.models[0].requests * 4 / 10);
  EXPECT_EQ(served.models[1].attainment(), 1);
  EXPECT_NEAR(busy_part(served, 1), 1, 0.01);
  EXPECT_NEAR(busy_part(served, 0), 0.1, 0.03);
}

TEST(PoolSimulation, AModelHasACopyOnEachOfItsDevicesFromTheStart) {
  const Deployment cards{.devices = std::vector<Deployment::Device>(5),
                         .models = {plain(10ms, {1, 2, 4}), plain(10ms, {0, 1})}};
  const std::vector<Requests> requests{{.arrivals = std::vector<Time>(3)}, {}};
  const Served served = simulate_pool(cards, requests);
  EXPECT_EQ(served.models[0].on_time, 3);
  EXPECT_THAT(served.busy, ElementsAre(0ms, 10ms, 10ms, 0ms, 10ms));
}

TEST(PoolSimulation, ModelsThatDoNotFitTogetherWaitForLoads) {
  Deployment card{.devices = {{.memory = mebibytes(4096)}}, .models = {plain(200ms), plain(200ms)}};
  const auto worst = [&](Bytes each) {
    for (Deployment::Model& model : card.models) model.memory = each;
    const Served served = serve(card, {5, 5}, 30s);
    return std::min(served.models[0].attainment(), served.models[1].attainment());
  };
  EXPECT_EQ(worst(mebibytes(1024)), 1);
  EXPECT_LT(worst(mebibytes(3000)), 0.6);
  EXPECT_EQ(worst(mebibytes(5000)), 0);
}

double highest_rate(const Deployment& deployment) {
  return highest_scale(deployment, std::vector{poisson(1)}, {.requests = 4000});
}

TEST(HighestScale, GrowsWithTheSloUpToCapacity) {
  const auto within = [](Duration slo) { return highest_rate({{{}}, {plain(slo)}}); };
  EXPECT_EQ(within(9ms), 0);
  EXPECT_LT(within(30ms), 50);
  EXPECT_GT(within(30ms), 20);
  EXPECT_NEAR(within(1s), 98, 2.01);
}

TEST(HighestScale, OverheadTakesACoresTimeButNotACards) {
  Deployment deployment{.devices = {{.lanes = 2}}, .models = {plain(2s)}};
  deployment.models[0].timing.overhead.request = 10ms;
  EXPECT_NEAR(highest_rate(deployment), 198, 4);
  deployment.devices[0].is_card = false;
  EXPECT_NEAR(highest_rate(deployment), 100, 6);
}

}  // namespace
}  // namespace rateio::plan::serving::serving_test
