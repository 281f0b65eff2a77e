#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "kube/objects/pod.h"
#include "kube/objects/tenant.h"

namespace rateio::kube::objects_test {
namespace {

using cluster::Isolation;
using testing::ElementsAre;
using testing::HasSubstr;

// With single quotes.
Json json(std::string text) {
  std::ranges::replace(text, '\'', '"');
  return wire::parse_json(text).value();
}

std::string container(const std::string& name, const std::string& limits,
                      const std::string& more = "") {
  return "{'name': '" + name + "', " + more + "'resources': {'limits': {" + limits + "}}}";
}

Result<Request> request(const std::string& limits, const std::string& annotations = "",
                        const std::string& inits = "") {
  const Json pod =
      json("{'metadata': {'annotations': {" + annotations + "}}, 'spec': {'containers': [" +
           container("main", limits) + "], 'initContainers': [" + inits + "]}}");
  return read_request(pod);
}

std::string refusal(const Result<Request>& read) {
  return read ? "accepted" : read.error().message;
}

TEST(Quantities, AreReadInEveryFormAndRoundedUp) {
  const auto millis = [](const std::string& text) {
    const Json value = json(text);
    return read_millis(value).value_or(-1);
  };
  for (const auto& [text, value] :
       std::vector<std::pair<std::string, int64_t>>{{"'500m'", 500},
                                                    {"'0.1'", 100},
                                                    {"2.3", 2300},
                                                    {"3", 3000},
                                                    {"'1e3'", 1'000'000},
                                                    {"'4Gi'", int64_t{4000} << 30},
                                                    {"'1.5k'", 1'500'000},
                                                    {"'2M'", 2'000'000'000},
                                                    {"'100u'", 1},
                                                    {"'+1'", 1000},
                                                    {"'0'", 0}}) {
    EXPECT_EQ(millis(text), value) << text;
  }
  for (const char* bad : {"''", "'4GB'", "'4 Gi'", "'-1'", "'1K'", "'nan'", "'9E'", "true"}) {
    EXPECT_EQ(millis(bad), -1) << bad;
  }
}

TEST(Timestamps, GoBothWays) {
  const Json text = json("'2027-01-02T08:30:05.250000Z'");
  const Duration time = Field(text).timestamp().value();
  EXPECT_EQ(to_timestamp(time, true), Field(text).text());
  EXPECT_EQ(to_timestamp(time), "2027-01-02T08:30:05Z");
}

TEST(Requests, MemoryIsRoundedUpToMebibytesAndImpliesOneCard) {
  const cluster::Ask ask =
      request("'rateio.dev/gpu-memory': '4G', 'rateio.dev/gpu-compute': '25'")->parts.at(0).ask;
  EXPECT_EQ(ask, (cluster::Ask{.cards = 1, .card_mib = 3815, .compute_milli = 250}));
}

TEST(Requests, WhatIsMalformedIsRefusedWithTheRemedy) {
  const std::string one = "'rateio.dev/gpu': '1'";
  EXPECT_THAT(refusal(request("'rateio.dev/gpu-memory': '4k'")), HasSubstr("give it a unit"));
  EXPECT_THAT(refusal(request("'rateio.dev/gpu': '500m'")), HasSubstr("for a part of a card"));
  EXPECT_THAT(refusal(request("'rateio.dev/gpu-compute': '101'")), HasSubstr("up to 100"));
  EXPECT_THAT(refusal(request("'rateio.dev/gpu': '0', 'rateio.dev/gpu-compute': '5'")),
              HasSubstr("no cards"));
  EXPECT_THAT(refusal(request(one, "'rateio.dev/class': 'gold'")), HasSubstr("none of online"));
  EXPECT_THAT(refusal(request(one, "'rateio.dev/isolation': 'vm'")),
              HasSubstr("none of time-slice"));
  EXPECT_THAT(refusal(request(one, "'rateio.dev/gang': 'g'")), HasSubstr("needs both"));
  EXPECT_THAT(refusal(request(one, "'rateio.dev/gang': 'g', 'rateio.dev/gang-size': '2x'")),
              HasSubstr("from 1 to 1024"));
}

TEST(Requests, AShareOfSeveralCardsIsNeverUnderMps) {
  const std::string two = "'rateio.dev/gpu': '2', 'rateio.dev/gpu-compute': '60'";
  EXPECT_TRUE(request(two)->parts.at(0).is_widened);
  EXPECT_EQ(request(two)->parts.at(0).ask.isolation, Isolation::kWhole);
  EXPECT_FALSE(request(two, "'rateio.dev/isolation': 'Time-Slice'")->parts.at(0).is_widened);
  EXPECT_THAT(refusal(request(two, "'rateio.dev/isolation': 'mps'")),
              HasSubstr("one card's daemon"));
}

TEST(Requests, AnInitContainerUsesTheCardsOfTheNextContainerWithAny) {
  const std::string one = "'rateio.dev/gpu': '1'";
  const Request read =
      request(one, "'rateio.dev/mig-profile': 'main=2G.10gb, side=1g.5gb'",
              container("warm", one) + "," + container("side", one, "'restartPolicy': 'Always',"))
          .value();
  ASSERT_EQ(read.parts.size(), 2);
  EXPECT_THAT(read.parts[0].forerunners, ElementsAre("warm"));
  EXPECT_EQ(read.parts[0].ask.profile, "1g.5gb");
  EXPECT_EQ(read.parts[1].ask.profile, "2g.10gb");
  EXPECT_THAT(refusal(request("", "", container("warm", one))), HasSubstr("at least as many"));
  EXPECT_THAT(refusal(request(one, "", container("warm", "'rateio.dev/gpu': '2'"))),
              HasSubstr("at least as many"));
}

TEST(Requests, HostNeedsAreCountedAsKubeSchedulerCountsThem) {
  const auto asks = [](const std::string& cpu, const std::string& more = "") {
    return "{'name': 'c', " + more + "'resources': {'requests': {'cpu': '" + cpu +
           "', 'memory': '1M'}}}";
  };
  const auto needs = [&](const std::string& init, const std::string& more = "") {
    const Json pod = json("{'spec': {" + more + "'overhead': {'cpu': '10m'}, 'initContainers': [" +
                          asks("1", "'restartPolicy': 'Always',") + "," + asks(init) +
                          "], 'containers': [" + asks("2") + "," + asks("500m") + "]}}");
    return read_host_needs(pod);
  };
  EXPECT_EQ(needs("1"), (HostNeeds{3510, 3'000'000}));
  EXPECT_EQ(needs("4").cpu_milli, 5010);
  EXPECT_EQ(needs("4", "'resources': {'requests': {'cpu': '8'}},"), (HostNeeds{8010, 3'000'000}));
}

TEST(Requests, AResizeCountsWithItsLargestSizeUnlessTheNodeHasRefusedIt) {
  const auto cpu = [](const std::string& asked, const std::string& allotted,
                      const std::string& reason) {
    const std::string spec = "'resources': {'requests': {'cpu': '" + asked + "'}}";
    const std::string status =
        "'resources': {'requests': {'cpu': '2'}}, 'allocatedResources': {'cpu': '" + allotted +
        "'}";
    const std::string pending = "'conditions': [{'type': 'PodResizePending', 'reason': '" + reason;
    const Json of_container = json("{'spec': {'containers': [{'name': 'c', " + spec +
                                   "}]}, 'status': {'containerStatuses': [{'name': 'c', " + status +
                                   "}], " + pending + "'}]}}");
    const Json of_pod =
        json("{'spec': {" + spec + "}, 'status': {" + status + ", " + pending + "'}]}}");
    EXPECT_EQ(read_host_needs(of_pod), read_host_needs(of_container));
    return read_host_needs(of_container).cpu_milli;
  };
  EXPECT_EQ(cpu("8", "2", "Deferred"), 8000);
  EXPECT_EQ(cpu("1", "1", ""), 2000);
  EXPECT_EQ(cpu("1", "4", ""), 4000);
  EXPECT_EQ(cpu("900", "2", "Infeasible"), 2000);
}

TEST(Constraints, ATolerationMayBoundItsTaintsNumber) {
  const Json node =
      json("{'spec': {'taints': [{'key': 'uptime', 'value': '950', 'effect': 'NoSchedule'}]}}");
  const auto allows = [&](const std::string& relation, const std::string& value) {
    const Json pod = json("{'spec': {'tolerations': [{'key': 'uptime', 'operator': '" + relation +
                          "', 'value': '" + value + "'}]}}");
    return read_constraints(pod).allows(read_node(node));
  };
  EXPECT_TRUE(allows("Gt", "900"));
  EXPECT_TRUE(allows("Lt", "1000"));
  EXPECT_FALSE(allows("Gt", "950"));
  EXPECT_FALSE(allows("Lt", "900"));
}

TEST(Models, AreMatchedByWholeWords) {
  const auto allows = [](const std::vector<std::string>& names, std::string_view model) {
    return allows_model(names, model);
  };
  EXPECT_TRUE(allows({"a100"}, "A100-80GB"));
  EXPECT_TRUE(allows({"T4", "NVIDIA A100-SXM4-80GB"}, "A100-80GB"));
  EXPECT_FALSE(allows({"A10"}, "A100-80GB"));
  EXPECT_FALSE(allows({"A100-40GB"}, "A100-80GB"));
  EXPECT_TRUE(allows({"!T4"}, "L4"));
  EXPECT_FALSE(allows({"A100", "!40GB"}, "A100-40GB"));
}

TEST(Constraints, FollowSelectorsAffinityAndTaints) {
  const Json node_json = json(
      "{'metadata': {'name': 'n', 'labels': {'zone': 'a', 'cores': '64'}}, 'spec': {'taints': ["
      "{'key': 'gpu', 'value': 'yes', 'effect': 'NoSchedule'}, {'key': 'soft', 'effect': "
      "'PreferNoSchedule'}]}}");
  const auto allows = [&](const std::string& spec) {
    const Json pod = json("{'spec': {" + spec + "}}");
    return read_constraints(pod).allows(read_node(node_json));
  };
  const std::string any = "'tolerations': [{'operator': 'Exists'}]";
  const auto terms = [&](const std::string& list) {
    return allows(
        any +
        ", 'affinity': {'nodeAffinity': {'requiredDuringSchedulingIgnoredDuringExecution': "
        "{'nodeSelectorTerms': [" +
        list + "]}}}");
  };
  const auto on = [](const std::string& key, const std::string& relation,
                     const std::string& value) {
    return "{'matchExpressions': [{'key': '" + key + "', 'operator': '" + relation +
           "', 'values': ['" + value + "']}]}";
  };
  EXPECT_FALSE(allows(""));
  EXPECT_TRUE(allows("'tolerations': [{'key': 'gpu', 'value': 'yes'}]"));
  EXPECT_FALSE(allows("'tolerations': [{'key': 'gpu', 'value': 'no'}]"));
  EXPECT_FALSE(
      allows("'tolerations': [{'key': 'gpu', 'operator': 'Exists', 'effect': 'NoExecute'}]"));
  EXPECT_TRUE(allows(any + ", 'nodeSelector': {'zone': 'a'}"));
  EXPECT_FALSE(allows(any + ", 'nodeSelector': {'zone': 'b'}"));
  EXPECT_TRUE(terms(on("zone", "In", "b") + "," + on("cores", "Gt", "32")));
  EXPECT_FALSE(terms(on("cores", "Lt", "32")));
  EXPECT_TRUE(terms(on("rack", "NotIn", "r")));
  EXPECT_TRUE(terms(on("rack", "DoesNotExist", "")));
  EXPECT_FALSE(terms(on("rack", "Exists", "")));
  EXPECT_FALSE(terms("{}"));
  EXPECT_TRUE(
      terms("{'matchFields': [{'key': 'metadata.name', 'operator': 'In', 'values': ['n']}]}"));
}

TEST(Inventories, SurviveTheirEncodingAndNothingUnsoundIsRead) {
  using cluster::Link;
  const Inventory inventory{
      .driver = "580.1",
      .cards = {{"GPU-a",
                 "A30",
                 24'000,
                 "",
                 {{"1g.6gb", 1, 1, 0b1111, 5836}, {"4g.24gb", 4, 4, 1, 23'344}},
                 0,
                 3},
                {"GPU-b", "L4", 23'000, "Xid 79", {}, 512}},
      .topology = {{Link::kFar, Link::kNuma}, {Link::kNuma, Link::kFar}},
      .instances = {{"GPU-a", "1g.6gb", 2, "uid", "main", "MIG-1"}}};
  EXPECT_EQ(decode_inventory(encode(inventory)).value(), inventory);
  for (const auto& [from, to] : {std::pair("\"version\":1", "\"version\":2"),
                                 {"GPU-b", "GPU-a"},
                                 {"[0,1,2,3]", "[4]"},
                                 {"23000", "0"},
                                 {"[0,1],", ""},
                                 {"{", "["}}) {
    std::string text = encode(inventory);
    text.replace(text.find(from), std::string_view(from).size(), to);
    EXPECT_FALSE(decode_inventory(text)) << text;
  }
}

TEST(Assignments, GiveEachContainerItsOwnVariables) {
  const Assignment cards{
      {"web", {{"GPU-a", Isolation::kMps, 4096, 25}}},
      {"job", {{"GPU-b", Isolation::kMig, 9856, 14, {{"1g.10gb", 6, 1, "MIG-x"}}}}}};
  const TextMap written = annotations_of(cards);
  EXPECT_EQ(decode_assignment(written.at("rateio.dev/cards")).value(), cards);
  EXPECT_EQ(written.at("rateio.dev/env-0-mps-memory"), "0=4096M");
  EXPECT_EQ(written.at("rateio.dev/env-0-mps-compute"), "25");
  EXPECT_EQ(written.at("rateio.dev/env-1-devices"), "MIG-x");
  EXPECT_EQ(written.at("rateio.dev/env-1-mps-compute"), "100");
}

// Running pods keep this text through an upgrade.
TEST(Assignments, OfTheFirstFormatAreRead) {
  const std::string text = R"({"main":[{"uuid":"GPU-a","isolation":"mig","mib":9856,"percent":14,)"
                           R"("mig":{"profile":"1g.10gb","start":6,"size":1,"uuid":"MIG-x"}}]})";
  EXPECT_EQ(
      decode_assignment(text).value(),
      (Assignment{{"main", {{"GPU-a", Isolation::kMig, 9856, 14, {{"1g.10gb", 6, 1, "MIG-x"}}}}}}));
  EXPECT_FALSE(decode_assignment(R"({"main":[{"uuid":"GPU-a","isolation":"mps","mib":-1}]})"));
}

TEST(Tenants, HaveQuotasInCardsHoweverTheyAreWritten) {
  const Json text = json(
      "{'spec': {'guarantee': '2500m', 'limit': 4, 'models': [{'name': 'L4', 'limit': 0.5}]}}");
  const TenantObject tenant = read_tenant(text);
  using cluster::Amount;
  EXPECT_THAT(tenant.quotas, ElementsAre(cluster::Quota{"", Amount{2'500'000}, Amount{4'000'000}},
                                         cluster::Quota{"L4", std::nullopt, Amount{500'000}}));
  EXPECT_EQ(tenant.classes.size(), 3);
}

}  // namespace
}  // namespace rateio::kube::objects_test
