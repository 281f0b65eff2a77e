#include <fmt/format.h>
#include <gmock/gmock.h>

#include "config/scratch_folder.h"
#include "plan/advise/sources/assemble.h"
#include "plan/advise/sources/files.h"

namespace rateio::plan::advise::sources::sources_test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// 2026-04-25 16:00 UTC.
constexpr int64_t kStart = 1'777'132'800;

// "a@0: 100/200/512 -/-/512": the holder, its first step, and each mean, peak and memory.
std::string describe(const Track& track) {
  constexpr std::array kUses = {"", "unheld", "card", "total"};
  std::string text =
      fmt::format("{}@{}:", track.holder ? track.holder->pod : kUses[std::to_underlying(track.use)],
                  track.first);
  for (const Sample& sample : track.samples) {
    text += sample.has_compute() ? fmt::format(" {}/{}/", sample.compute, sample.compute_peak)
                                 : " -/-/";
    text += sample.has_memory() ? std::to_string(sample.memory_mib) : "-";
  }
  return text;
}

// One sample a minute, from minute `first`.
std::string scraped(std::string_view metric, std::string_view labels, int first,
                    const std::vector<double>& values) {
  std::string text;
  for (const double value : values) {
    text += fmt::format("{}{{UUID=\"GPU-1\",modelName=\"NVIDIA A100 80GB PCIe\"{}{}}} {} {}\n",
                        metric, labels.empty() ? "" : ",", labels, value,
                        (kStart + int64_t{60} * first++) * 1000);
  }
  return text;
}

std::string used(std::string_view labels, int first, const std::vector<double>& values) {
  return scraped("DCGM_FI_DEV_FB_USED", labels, first, values);
}

class Sources : public config::ScratchFolder {
 protected:
  Result<History> read_folder() {
    Recorder recorder(terms);
    RATEIO_TRY(read_files(recorder, std::vector{folder.string()}));
    return assemble(recorder);
  }

  // Of the folder, with this as its file "input".
  std::vector<std::string> tracks(std::string_view text) {
    write("input", text);
    return tracks();
  }

  std::vector<std::string> tracks() {
    Result<History> read = read_folder();
    if (!read) return {read.error().message};
    history = *std::move(read);
    std::vector<std::string> described;
    std::ranges::transform(history.tracks, std::back_inserter(described), describe);
    return described;
  }

  std::string refusal(std::string_view text) {
    write("input", text);
    const Result<History> read = read_folder();
    return read ? "" : read.error().message;
  }

  Terms terms;
  History history;
};

constexpr std::string_view kLog =
    "timestamp, index, name, utilization.gpu [%], memory.used [MiB], memory.total [MiB]\n"
    "2026/04/25 16:00:05.120, 0, Tesla\u00A0T4, 1 %, 1200 MiB, 15360 MiB\n"
    "2026/04/25 16:00:35.130, 0, Tesla T4, 45 %, 1100 MiB, 15360 MiB\n"
    "2026/04/25 16:01:05.140, 0, Tesla T4, [N/A], 900 MiB, 15360 MiB\n"
    "2026/04/25 16:02:05.150, 0, Tesla T4, 100 %, [Not Supported], 15360 MiB\n";
constexpr std::string_view kLogTrack = "card@0: 230/450/1200 -/-/900 1000/1000/-";

TEST_F(Sources, ALogKeepsEachStepsMeanAndPeakAndMissingStaysMissing) {
  EXPECT_THAT(tracks(kLog), ElementsAre(kLogTrack));
  EXPECT_EQ(history.start, Moment(Seconds(kStart)));
  EXPECT_EQ(history.cards[0].id, "input/0");
  EXPECT_EQ(history.cards[0].model, "T4");
  EXPECT_THAT(history.warnings, IsEmpty());
}

TEST_F(Sources, ASpreadsheetsCopyGivesTheSameHistory) {
  for (const std::string_view copy : {
           "\xEF\xBB\xBFOur cards;;\r\n\r\nTimestamp;Index;Utilization.GPU;Memory.Used\r\n"
           "25.04.2026 16:00;0;0,01;1.200\r\n25.04.2026 16:00;0;0,45;1.100\r\n"
           "25.04.2026 16:01;0;N/A;900\r\n25.04.2026 16:02;0;1;\r\nTotal;;1,46;3.200\r\n",
           "memory.used,time,utilization.gpu,index\n,4/25/26 4:02 PM,100%,0\n"
           "900,4/25/26 4:01 PM,#N/A,0\n\"1,100\",4/25/26 4:00 PM,45%,0\n"
           "\"1,200\",4/25/26 4:00 PM,1%,0",
           "timestamp\tindex\tutilization.gpu\tmemory.used\n\t\t%\tGiB\n"
           "46137.66672\t0\t1\t1.1719\n46137.66707\t0\t45\t1.07\n"
           "25-Apr-2026 16:01\t0\t\t0.8789\nApril 25, 2026 4:02 PM\t0\t100\t\n",
           "\"timestamp, index, utilization.gpu, memory.used\"\n\"59:05.1, 0, 1, 1200\"\n"
           "\"59:35.1, 0, 45, 1100\"\n\"00:05.1, 0, [N/A], 900\"\n\"01:05.2, 0, 100, [N/A]\"\n",
       }) {
    EXPECT_THAT(tracks(copy), ElementsAre(kLogTrack)) << copy;
    EXPECT_THAT(history.warnings, IsEmpty()) << copy;
  }
  std::string wide = "\xFF\xFE";
  for (const char c : kLog) wide += {c, '\0'};
  EXPECT_THAT(tracks(wide), ElementsAre(kLogTrack));
}

TEST_F(Sources, WhatIsAmbiguousNamesTheFlagThatSettlesIt) {
  const std::string dates = "timestamp,index,utilization.gpu\n01/02/2026 10:00,0,5\n";
  EXPECT_THAT(refusal(dates), HasSubstr("--date-order dmy"));
  EXPECT_EQ(refusal(dates + "02/02/2026 10:00,0,5\n"), "");
  const std::string ones = "timestamp,index,utilization.gpu\n2026-02-01 10:00,0,1\n";
  EXPECT_THAT(refusal(ones), HasSubstr("--utilization fraction"));
  const std::string untimed = "index,utilization.gpu\n0,5\n1,7\n0,6\n1,8\n";
  EXPECT_THAT(refusal(untimed), HasSubstr("--interval"));

  terms = {.interval = 60s, .date_order = DateOrder::kMonthFirst, .scale = Scale::kFraction};
  EXPECT_THAT(tracks(ones), ElementsAre("card@0: 1000/1000/-"));
  terms.scale = Scale::kPercent;
  tracks(dates);
  EXPECT_EQ(usage::Calendar().day_name(history.start), "2026-01-02");
  EXPECT_THAT(tracks(untimed), ElementsAre("card@0: 50/50/- 60/60/-", "card@0: 70/70/- 80/80/-"));
}

TEST_F(Sources, ALogWithNoHeaderGetsAGuessThatReadsIt) {
  const std::string_view rows = kLog.substr(kLog.find('\n') + 1);
  EXPECT_THAT(
      refusal(rows),
      testing::EndsWith("--columns=timestamp,-,name,utilization.gpu,memory.used,memory.total"));
  terms.columns = {"timestamp", "-", "name", "utilization.gpu", "memory.used", "memory.total"};
  EXPECT_THAT(tracks(rows), ElementsAre(kLogTrack));
  EXPECT_THAT(tracks("April 2026\n" + std::string(rows)), ElementsAre(kLogTrack));
  EXPECT_THAT(refusal("2026/04/25 15:00, 0, T4, x, 1, 2\n" + std::string(rows)),
              HasSubstr("line 1:"));
  terms.columns.pop_back();
  EXPECT_THAT(refusal(rows), HasSubstr("has 6 cells, and there are 5 columns"));
}

TEST_F(Sources, CardsWithNoIndexAreToldApartByTheirPolls) {
  std::string log;
  for (int minute = 0; minute < 3; ++minute) {
    log += fmt::format(
        "timestamp, utilization.gpu [%]\n2026/04/25 16:0{0}:00.001, 10 %\n"
        "2026/04/25 16:0{0}:00.004, 90 %\n",
        minute);
  }
  EXPECT_THAT(tracks(log), ElementsAre("card@0: 100/100/- 100/100/- 100/100/-",
                                       "card@0: 900/900/- 900/900/- 900/900/-"));
}

TEST_F(Sources, AFewBadLinesAreAWarningAndManyAnError) {
  const std::string bad = "2026/04/25 16:02:06.000, 0, Tesla T4, 140 %, 1 MiB, 15360 MiB\n";
  EXPECT_THAT(refusal(std::string(kLog) + bad),
              HasSubstr("line 6: \"140 %\" is not a utilization"));
  std::string log;
  for (int copy = 0; copy < 10; ++copy) log += kLog;
  EXPECT_THAT(tracks(log + bad), ElementsAre(kLogTrack));
  EXPECT_THAT(history.warnings, ElementsAre(HasSubstr("left out 1 of 41 lines, first line 51")));
  EXPECT_THAT(tracks(std::string(kLog) + "2026/04/25 16:03:0"), ElementsAre(kLogTrack));
}

TEST_F(Sources, LogsOfOneHostJoinAcrossDaysAndThoseOfOthersDoNot) {
  write("a/gpu-2026-04-25.csv", "timestamp,index,memory.used\n2026-04-25 23:59,0,1\n");
  write("a/gpu-2026-04-26.csv", "timestamp,index,memory.used\n2026-04-26 00:00,0,2\n");
  write("b/gpu-2026-04-26.csv", "timestamp,index,memory.used\n2026-04-26 00:00,0,3\n");
  write("b/cards.txt", "GPU 0: Tesla T4 (UUID: GPU-1)\n");
  EXPECT_THAT(tracks(), ElementsAre("card@0: -/-/1 -/-/2", "card@1: -/-/3"));
  EXPECT_EQ(history.cards[1].node, "b-gpu");
  EXPECT_THAT(history.warnings, ElementsAre(HasSubstr("is a list of cards, from nvidia-smi -L")));
}

TEST_F(Sources, AnIdleCardWithTheExportersOwnLabelsHasNoHolder) {
  EXPECT_THAT(tracks(used(R"(namespace="ops",pod="metrics-x7k2p")", 0, {1, 2}) +
                     used(R"(namespace="ops",pod="metrics-b4",exported_namespace="ml",)"
                          R"(exported_pod="a")",
                          2, {500}) +
                     used(R"(pod="collector-1",exported_pod="nvidia-dcgm-exporter-1")", 3, {3})),
              ElementsAre("unheld@0: -/-/1 -/-/2 -/-/- -/-/3", "a@2: -/-/500"));
  EXPECT_EQ(history.tracks[1].holder->space, "ml");
}

TEST_F(Sources, ASharedCardsTotalIsNotTakenForEachPodsOwn) {
  EXPECT_THAT(tracks(used(R"(pod="a")", 0, {9, 8, 7}) + used(R"(pod="b")", 0, {9, 8, 7})),
              ElementsAre("a@0: -/-/- -/-/- -/-/-", "b@0: -/-/- -/-/- -/-/-",
                          "total@0: -/-/9 -/-/8 -/-/7"));
  EXPECT_EQ(history.tracks[0].allocation.kind, Allocation::Kind::kShared);
  EXPECT_THAT(history.warnings, ElementsAre(HasSubstr("own use is unknown")));
}

TEST_F(Sources, OnePodTakingOverFromAnotherIsNoSharing) {
  EXPECT_THAT(tracks(used(R"(pod="a")", 0, {9, 8}) + used(R"(pod="b")", 1, {8, 7})),
              ElementsAre("a@0: -/-/9 -/-/8", "b@1: -/-/8 -/-/7"));
}

TEST_F(Sources, ReplicasOfPrometheusCountOnceAndBlanksAreMissing) {
  const auto busy = [](std::string_view replica, const std::vector<double>& values) {
    return scraped("DCGM_FI_DEV_GPU_UTIL", fmt::format(R"(pod="a",replica="{}")", replica), 0,
                   values);
  };
  EXPECT_THAT(tracks(busy("0", {10, 2'147'483'632, 30}) + busy("1", {20, NAN, 30}) +
                     used(R"(pod="a")", 0, {9'223'372'036'854'775'794.})),
              ElementsAre("a@0: 150/200/- -/-/- 300/300/-"));
}

TEST_F(Sources, MigInstancesAreMeasuredByTheProfiler) {
  const std::string_view big = R"(GPU_I_ID="1",GPU_I_PROFILE="3g.40gb",pod="a")";
  EXPECT_THAT(tracks(scraped("DCGM_FI_DEV_GPU_UTIL", big, 0, {0}) +
                     scraped("DCGM_FI_PROF_GR_ENGINE_ACTIVE", big, 0, {0.75}) +
                     used(R"(GPU_I_ID="9",GPU_I_PROFILE="1g.10gb")", 0, {12})),
              ElementsAre("a@0: 750/750/-", "unheld@0: -/-/12"));
  EXPECT_TRUE(history.cards[0].is_mig);
  EXPECT_EQ(history.tracks[0].allocation.compute_milli, 428);
  EXPECT_EQ(history.tracks[0].allocation.memory, mebibytes(40'192));
}

TEST_F(Sources, TheAgentGivesEachPodItsOwnUseAndLimits) {
  const std::string_view limit = R"(pod="a",isolation="mps")";
  EXPECT_THAT(
      tracks(scraped("rateio_pod_gpu_memory_used_bytes", R"(pod="a")", 1, {0x1p30}) +
             scraped("rateio_pod_gpu_sm_utilization_ratio", R"(pod="a")", 1, {0.2}) +
             scraped("rateio_pod_gpu_memory_limit_bytes", limit, 1, {0x1p32}) +
             scraped("rateio_pod_gpu_compute_limit_ratio", limit, 1, {0.25}) +
             scraped("rateio_node_card_memory_used_bytes", R"(pod="agent")", 0, {0, 0x1p30}) +
             used("", 0, {0, 1024})),
      ElementsAre("unheld@0: -/-/0", "a@1: 200/200/1024"));
  const Allocation& part = history.tracks[1].allocation;
  EXPECT_EQ(std::tie(part.isolation, part.memory.count, part.compute_milli),
            std::tuple("mps", uint64_t{1} << 32, 250));
}

TEST_F(Sources, KubeStateMetricsGiveTheOwnerAndRequests) {
  tracks(used(R"(namespace="ml",pod="a",container="main")", 0, {5}) + R"(
kube_pod_owner{namespace="ml",pod="a",owner_kind="ReplicaSet",owner_name="web-5d"} 1
kube_replicaset_owner{namespace="ml",replicaset="web-5d",owner_kind="Deployment",owner_name="web"} 1
kube_pod_container_resource_requests{namespace="ml",pod="a",container="main",resource="cpu"} 1.5
)");
  const Holder& holder = *history.tracks.at(0).holder;
  EXPECT_EQ(holder.owner_kind + "/" + holder.owner_name, "Deployment/web");
  EXPECT_EQ(holder.cpu_milli, 1500);
}

TEST_F(Sources, ScrapesWithNoTimesTakeThemFromLinesNamesOrTheInterval) {
  const auto scrape = [](std::string_view pod, int mib) {
    return fmt::format(
        "# TYPE DCGM_FI_DEV_FB_USED gauge\n"
        "DCGM_FI_DEV_FB_USED{{gpu=\"0\",note=\"}} \\\"\",pod=\"{}\"}} {}\n",
        pod, mib);
  };
  const auto expected = ElementsAre("a@0: -/-/1", "b@1: -/-/2");
  EXPECT_THAT(tracks("2026-04-25T16:00:00Z\n" + scrape("a", 1) + "# 1777132860\n" + scrape("b", 2)),
              expected);
  EXPECT_THAT(refusal(scrape("a", 1) + scrape("b", 2)), HasSubstr("--interval"));
  terms.interval = 60s;
  EXPECT_THAT(tracks(), expected);
  EXPECT_FALSE(history.is_dated);
  std::filesystem::remove(folder / "input");
  write("node-20260425-1600.prom", scrape("a", 1));
  write("node-2026-04-25T16:01:30.prom", scrape("b", 2));
  EXPECT_THAT(tracks(), expected);
  EXPECT_EQ(history.start, Moment(Seconds(kStart)));
}

TEST_F(Sources, SavedQueriesAreReadInEachToolsShape) {
  for (std::string json : {
           R"({"status":"success","data":{"resultType":"matrix","result":[{"metric":@,"values":)"
           R"([[1777132800,"5"],[1777132860,"NaN"],[1777132920.5,"7"],[1777132980,"8"]]}]}})",
           R"({"results":{"A":{"frames":[{"data":{"values":[[1777132800000,1777132860000,)"
           R"(1777132920000,1777132980000],[5,null,7,8]]},)"
           R"("schema":{"fields":[{},{"labels":@}]}}]}}})",
           R"({"metric":@,"values":[5,7],"timestamps":[1777132800000,1777132920000]})"
           R"([{"metric":@,"value":[1777132980,"8"]}])",
       }) {
    while (json.contains('@')) {
      json.replace(json.find('@'), 1, R"({"__name__":"DCGM_FI_DEV_FB_USED","UUID":"1","pod":"a"})");
    }
    EXPECT_THAT(tracks(json), ElementsAre("a@0: -/-/5 -/-/- -/-/7 -/-/8")) << json;
    EXPECT_THAT(refusal(json.substr(0, json.size() - 1)), HasSubstr("stops short"));
  }
  EXPECT_THAT(refusal("$ curl\n{\"data\":{\"resultType\":\"matrix\"}}"),
              HasSubstr("before its JSON"));
  EXPECT_THAT(refusal(R"({"status":"error","error":"too many samples"})"),
              HasSubstr("a query that failed: \"too many samples\""));
}

TEST_F(Sources, ASeriesThatLostItsNameTakesTheFiles) {
  EXPECT_THAT(refusal(R"([{"metric":{"gpu":"0"},"value":[1777132800,"5"]}])"),
              HasSubstr("name the file after its metric"));
  std::filesystem::rename(folder / "input", folder / "peak-gpu_util.json");
  EXPECT_THAT(tracks(), ElementsAre("card@0: 50/50/-"));
}

TEST_F(Sources, TheStepWidensToThatOfTheReadingsAndThePeriodCutsThem) {
  const std::string text = used("", 0, {1}) + used("", 5, {2}) + used("", 10, {3});
  EXPECT_THAT(tracks(text), ElementsAre("card@0: -/-/1 -/-/2 -/-/3"));
  EXPECT_EQ(history.step, 5min);
  terms.last = 6min;
  EXPECT_THAT(tracks(), ElementsAre("card@0: -/-/2 -/-/3"));
  terms.period.to = Moment(Seconds(kStart));
  EXPECT_THAT(refusal(text), HasSubstr("no reading is between --from and --to"));
  terms = {};
  EXPECT_THAT(refusal(used("", 0, {1, 2, 3}) + used("", 300'000, {1})),
              HasSubstr("limit of 200000 steps"));
}

}  // namespace
}  // namespace rateio::plan::advise::sources::sources_test
