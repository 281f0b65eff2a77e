#include "kube/webhook/admission.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "kube/objects/assignment.h"
#include "kube/objects/names.h"
#include "kube/webhook/pod_edit.h"
#include "kube/webhook/review.h"

namespace rateio::kube::admission_test {
namespace {

using cluster::Isolation;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Json parsed(const std::string& text) {
  Result<Json> json = wire::parse_json(text);
  EXPECT_TRUE(json) << text;
  return std::move(json).value_or(Json());
}

// The arguments are members of JSON objects, as text.
std::string container(std::string_view name, std::string_view limits, std::string_view more = "") {
  return fmt::format(
      R"({{"name":"{0}","resources":{{"limits":{{{1}}},"requests":{{{1}}}}}{2}{3}}})", name, limits,
      more.empty() ? "" : ",", more);
}

Json pod_of(const std::string& containers, std::string_view annotations = "",
            std::string_view spec = "") {
  return parsed(
      fmt::format(R"({{"metadata":{{"annotations":{{{}}}}},"spec":{{"containers":[{}]{}{}}}}})",
                  annotations, containers, spec.empty() ? "" : ",", spec));
}

Json pod(std::string_view limits, std::string_view annotations = "", std::string_view spec = "") {
  return pod_of(container("main", limits), annotations, spec);
}

NodeObject node_with(const std::string& name, const CardReport& card) {
  NodeObject node{name, {{std::string(kShareLabel), "true"}}, {}, 64'000, 262'144, true};
  Inventory& inventory = node.inventory.emplace();
  for (const char* suffix : {"-0", "-1", "-2"})
    inventory.cards.emplace_back(card).uuid = name + suffix;
  return node;
}

NodeObject plain_node() { return node_with("plain", {.model = "L4", .mib = 24'576}); }

NodeObject mig_node() {
  return node_with("mig", {.model = "A100-40GB",
                           .mib = 40'192,
                           .profiles = {{"1g.5gb", 1, 1, 0x7f, 4864},
                                        {"3g.20gb", 3, 4, 0x11, 19'968},
                                        {"7g.40gb", 7, 8, 0x01, 40'192}}});
}

// The value, or the path that it is read from. Of two with one name, the kubelet takes the last.
std::string variable(Field of, std::string_view name) {
  std::string found;
  for (const Field each : of["env"].items()) {
    if (each["name"].text() != name) continue;
    found = each["value"].string() + each["valueFrom"]["fieldRef"]["fieldPath"].string();
  }
  return found;
}

constexpr std::string_view kOneCard = R"("rateio.dev/gpu":"1")";
constexpr std::string_view kHamiShare = R"("nvidia.com/gpu":"1","nvidia.com/gpumem":"3k")";
constexpr std::string_view kExperiment = R"("rateio.dev/class":"experiment")";

class Admission : public testing::Test {
 protected:
  void add_tenant(const std::string& spec) {
    const Json tenant = parsed(R"({"metadata":{"name":"team"},"spec":)" + spec + "}");
    tenants_.push_back(read_tenant(tenant));
  }

  Verdict judge(const Json& sent) {
    Vetting vetting(nodes_, tenants_, rules_);
    return admit_pod(sent, "team", {vetting, rules_, defaults_});
  }

  // Every pod that a test admits is also checked to be a fixed point.
  Field admit(const Json& sent) {
    verdict_ = judge(sent);
    EXPECT_EQ(verdict_.refusal, "");
    EXPECT_EQ(wire::to_string(judge(verdict_.pod).pod), wire::to_string(verdict_.pod));
    return verdict_.pod;
  }

  Request request(const Json& sent) { return read_request(admit(sent)).value_or(Request()); }

  cluster::Ask ask(const Json& sent) {
    const std::vector<Part> parts = request(sent).parts;
    return parts.size() == 1 ? parts[0].ask : cluster::Ask();
  }

  Json review(std::string_view resource, const Json& sent) {
    const Json body = object({{"request", object({{"uid", "u"},
                                                  {"resource", object({{"resource", resource}})},
                                                  {"namespace", "team"},
                                                  {"operation", "CREATE"},
                                                  {"object", sent}})}});
    Vetting vetting(nodes_, tenants_, rules_);
    Json answer = answer_review(body, {vetting, rules_, defaults_}).body;
    return member(answer, "response");
  }

  std::vector<NodeObject> nodes_{plain_node(), mig_node()};
  std::vector<TenantObject> tenants_;
  Rules rules_;
  PodDefaults defaults_;
  Verdict verdict_;
};

TEST_F(Admission, QueuesAPodWithItsClassAndASlot) {
  const Field got = admit(pod(R"("rateio.dev/gpu-memory":"4Gi")", "",
                              R"("schedulingGates":[{"name":"kueue.x-k8s.io/admission"}])"));
  EXPECT_EQ(got["spec"]["schedulerName"].text(), "rateio");
  EXPECT_EQ(wire::to_string(*got["spec"]["schedulingGates"].json()),
            R"([{"name":"kueue.x-k8s.io/admission"},{"name":"rateio.dev/queue"}])");
  EXPECT_EQ(annotation_in(got, kClassAnnotation), "batch");
  const Field resources = got["spec"]["containers"].items()[0]["resources"];
  EXPECT_EQ(resources["limits"][kCardsLimit].text(), "1");
  EXPECT_EQ(resources["requests"][kCardsLimit].text(), "1");
  EXPECT_THAT(verdict_.warnings, IsEmpty());
}

TEST_F(Admission, ReadsEachFormAsItsOwnSchedulerWould) {
  const std::vector<std::pair<Json, cluster::Ask>> cases{
      {pod(R"("nvidia.com/gpu":"2")"), {.cards = 2}},
      {pod(kHamiShare), {.cards = 1, .card_mib = 3000}},
      {pod(R"("nvidia.com/gpumem":"3000")"), {.cards = 1, .card_mib = 3000}},
      {pod(R"("nvidia.com/gpumem-percentage":"50","nvidia.com/gpucores":"30")"),
       {.cards = 1, .memory_milli = 500, .compute_milli = 300}},
      {pod(R"("nvidia.com/gpu":"1","nvidia.com/gpucores":"30")"),
       {.cards = 1, .memory_milli = 1000, .compute_milli = 300}},
      {pod(R"("nvidia.com/gpumem":"100","nvidia.com/gpumem-percentage":"50")"),
       {.cards = 1, .card_mib = 100}},
      {pod(kHamiShare, R"("nvidia.com/vgpu-mode":"mig")"),
       {.cards = 1, .card_mib = 3000, .isolation = Isolation::kMig}},
      {pod(R"("volcano.sh/vgpu-number":"1","volcano.sh/vgpu-memory":"900","volcano.sh/vgpu-cores":"5")"),
       {.cards = 1, .card_mib = 900, .compute_milli = 50}},
      {pod("", R"("gpu-fraction":"0.29")"), {.cards = 1, .memory_milli = 290}},
      {pod("", R"("gpu-fraction":"0.3333")"), {.cards = 1, .memory_milli = 333}},
      {pod("", R"("gpu-memory":"2000")"), {.cards = 1, .card_mib = 2000}},
      {pod(R"("nvidia.com/mig-1g.5gb":"1","nvidia.com/gpu":"0")"),
       {.cards = 1, .profile = "1g.5gb"}},
      {pod(R"("nvidia.com/mig-1g.5gb.me":"1")"), {.cards = 1, .profile = "1g.5gb+me"}},
  };
  for (const auto& [sent, wanted] : cases) {
    SCOPED_TRACE(wire::to_string(sent));
    EXPECT_EQ(ask(sent), wanted);
    const Field main = Field(verdict_.pod)["spec"]["containers"].items()[0];
    EXPECT_THAT(resources_in(main), testing::Each(testing::StartsWith("rateio.dev/")));
  }
}

TEST_F(Admission, LeavesNvidiasOtherResourcesAlone) {
  const Field got = admit(pod(R"("nvidia.com/gpu":"1","nvidia.com/hostdev":"1")"));
  EXPECT_THAT(resources_in(got["spec"]["containers"].items()[0]),
              ElementsAre("nvidia.com/hostdev", "rateio.dev/gpu"));
}

TEST_F(Admission, GivesEachContainerItsOwnMigProfile) {
  const Request got = request(pod_of(container("a", R"("nvidia.com/mig-1g.5gb":"1")") + "," +
                                     container("b", R"("nvidia.com/mig-3g.20gb":"1")")));
  ASSERT_EQ(got.parts.size(), 2);
  EXPECT_EQ(got.parts[0].ask.profile, "1g.5gb");
  EXPECT_EQ(got.parts[1].ask.profile, "3g.20gb");
}

TEST_F(Admission, AShareFromHamiOrKaiIsNeverTimeSliced) {
  EXPECT_EQ(ask(pod(kHamiShare, kExperiment)).isolation, Isolation::kMps);
  EXPECT_EQ(ask(pod("", R"("gpu-fraction":"0.5")", R"("priorityClassName":"build-preemptible")"))
                .isolation,
            Isolation::kMps);
  EXPECT_EQ(annotation_in(verdict_.pod, kClassAnnotation), "experiment");
  nodes_ = {mig_node()};
  EXPECT_EQ(ask(pod(kHamiShare, kExperiment)).isolation, Isolation::kMig);
  EXPECT_THAT(verdict_.warnings, IsEmpty());
}

TEST_F(Admission, WarnsThatATimeSlicedLimitIsAdvisory) {
  admit(pod(R"("rateio.dev/gpu-memory":"4Gi")", kExperiment));
  EXPECT_THAT(verdict_.warnings, ElementsAre(HasSubstr("advisory")));
  admit(pod(kOneCard, kExperiment));
  EXPECT_THAT(verdict_.warnings, IsEmpty());
}

TEST_F(Admission, TwoCardsAtSixtyPercentDoNotPassALimitOfOne) {
  const Json sent = pod("", R"("gpu-fraction":"0.6","gpu-fraction-num-devices":"2")");
  admit(sent);
  EXPECT_THAT(verdict_.warnings, ElementsAre(HasSubstr("gets them whole")));
  add_tenant(R"({"namespaces":["team"],"limit":1})");
  EXPECT_THAT(judge(sent).refusal, HasSubstr("limit"));
}

TEST_F(Admission, HamisCardTypesBecomeModels) {
  EXPECT_THAT(request(pod(kHamiShare,
                          R"("nvidia.com/use-gputype":"A100, L4","nvidia.com/nouse-gputype":"T4")"))
                  .models,
              ElementsAre("A100", "L4", "!T4"));
  EXPECT_THAT(
      request(pod(kHamiShare, R"("nvidia.com/use-gputype":"A100","rateio.dev/gpu-model":"L4")"))
          .models,
      ElementsAre("L4"));
  EXPECT_THAT(verdict_.warnings, ElementsAre(HasSubstr("use-gputype")));
}

TEST_F(Admission, KaisPriorityClassGivesTheClassIfTheTenantMayUseIt) {
  const Json sent =
      pod(kOneCard, "", R"("schedulerName":"kai-scheduler","priorityClassName":"inference")");
  EXPECT_EQ(request(sent).rank, Class::kOnline);
  EXPECT_EQ(request(pod(kOneCard, "", R"("priorityClassName":"inference")")).rank, Class::kBatch);
  add_tenant(R"({"namespaces":["team"],"classes":["experiment"]})");
  EXPECT_EQ(request(sent).rank, Class::kExperiment);
  EXPECT_THAT(verdict_.warnings, ElementsAre(HasSubstr("stands for online")));
  EXPECT_THAT(judge(pod(kOneCard, R"("rateio.dev/class":"online")")).refusal, HasSubstr("online"));
}

TEST_F(Admission, KaisShareStaysWithItsContainerWhenAnotherIsPutFirst) {
  Json again = *admit(pod("", R"("gpu-fraction":"0.5")")).json();
  auto& containers = *member(member(again, "spec"), "containers").as<Json::Array>();
  containers.insert(containers.begin(), parsed(container("proxy", "")));
  EXPECT_THAT(request(again).parts, ElementsAre(testing::Field(&Part::container, "main")));
}

TEST_F(Admission, EachContainerReadsItsOwnPartAndOthersSeeNoCard) {
  const Field got = admit(
      pod_of(container("main", R"("nvidia.com/gpu":"2")") + "," + container("log", "") + "," +
                 container("side", R"("rateio.dev/gpu-memory":"1Gi")"),
             "", R"("initContainers":[)" + container("warm", R"("nvidia.com/gpu":"1")") + "]"));
  const std::vector<Field> containers = got["spec"]["containers"].items();
  const Field warm = got["spec"]["initContainers"].items()[0];
  EXPECT_EQ(amount_in(warm, kCardsLimit).text(), "2");
  for (const Variable& each : kVariables) {
    const auto path = [&](size_t part) {
      return "metadata.annotations['" + annotation_of(each, part) + "']";
    };
    EXPECT_EQ(variable(warm, each.name), path(0));
    EXPECT_EQ(variable(containers[0], each.name), path(0));
    EXPECT_EQ(variable(containers[2], each.name), path(1));
  }
  EXPECT_EQ(variable(containers[1], "NVIDIA_VISIBLE_DEVICES"), "void");
}

TEST_F(Admission, ReplacesTheVariablesThatWouldLiftALimit) {
  const Field main = admit(pod_of(container("main", kOneCard, R"j("env":[
      {"name":"NVIDIA_VISIBLE_DEVICES","value":"all"}, {"name":"OWN","value":"$(RATEIO_GPU_MEMORY_MIB)"},
      {"name":"CUDA_MPS_PIPE_DIRECTORY","value":"/run/rateio/mps"},
      {"name":"CUDA_MPS_PIPE_DIRECTORY","value":"/tmp"}])j")))["spec"]["containers"]
                         .items()[0];
  EXPECT_THAT(variable(main, "NVIDIA_VISIBLE_DEVICES"), HasSubstr("env-0-devices"));
  EXPECT_EQ(variable(main, "CUDA_MPS_PIPE_DIRECTORY"), "/run/rateio/mps");
  EXPECT_EQ(main["env"].items()[kVariables.size()]["name"].text(), "OWN");
  EXPECT_THAT(verdict_.warnings, ElementsAre(HasSubstr("NVIDIA_VISIBLE"), HasSubstr("PIPE")));
}

TEST_F(Admission, ACopyOfABoundPodLosesItsAssignmentAndItsNode) {
  const Json first = *admit(pod(kHamiShare)).json();
  Json copy = first;
  for (const auto& [name, value] : annotations_of({{"main", {{"GPU-0"}}}}))
    annotate(copy, name, value);
  annotate(copy, kTurnAnnotation, "7");
  member(member(copy, "spec"), "nodeName") = {"plain"};
  EXPECT_EQ(wire::to_string(*admit(copy).json()), wire::to_string(first));
  EXPECT_THAT(verdict_.warnings, ElementsAre(HasSubstr("afresh")));
}

TEST_F(Admission, GivesTheChartsRuntimeClassAndTolerationsOnce) {
  defaults_ = {"nvidia",
               {parsed(R"({"effect":"NoSchedule","key":"k","operator":"Exists","value":""})")}};
  EXPECT_EQ(admit(pod(kOneCard))["spec"]["runtimeClassName"].text(), "nvidia");
  EXPECT_EQ(Field(verdict_.pod)["spec"]["tolerations"].items().size(), 1);
  const Field own = admit(pod(kOneCard, "", R"("runtimeClassName":"kata",
      "tolerations":[{"key":"k","operator":"Exists","effect":"NoSchedule"}])"))["spec"];
  EXPECT_EQ(own["runtimeClassName"].text(), "kata");
  EXPECT_EQ(own["tolerations"].items().size(), 1);
}

TEST_F(Admission, APodWithNoCardsIsOursOnlyByNameOrGang) {
  const auto scheduler = [&](const Json& sent) {
    return admit(sent)["spec"]["schedulerName"].string();
  };
  EXPECT_EQ(scheduler(pod("", R"("rateio.dev/gang":"g","rateio.dev/gang-size":"2")")), "rateio");
  EXPECT_EQ(scheduler(pod("", "", R"("schedulerName":"rateio")")), "rateio");
  EXPECT_TRUE(Field(verdict_.pod)["spec"]["schedulingGates"]);
  EXPECT_EQ(scheduler(pod("", "", R"("schedulerName":"kai-scheduler")")), "default-scheduler");
  EXPECT_EQ(scheduler(pod(R"("nvidia.com/gpu":"0","nvidia.com/gpumem":"10")")), "");
  EXPECT_FALSE(Field(verdict_.pod)["spec"]["schedulingGates"]);
}

TEST_F(Admission, WarnsOfWhatItDoesNotHeed) {
  const std::vector<std::pair<Json, std::string>> cases{
      {pod(kHamiShare, R"("nvidia.com/nouse-gpuuuid":"GPU-1")"), "nouse-gpuuuid is ignored"},
      {pod(R"("nvidia.com/gpu":"1","nvidia.com/priority":"1")"), "priority is ignored"},
      {pod(kOneCard, R"("kai.scheduler/queue":"q")"), R"(queue "q" is ignored)"},
      {pod(kOneCard, "", R"("schedulerName":"mine")"), R"("mine" was replaced)"},
      {pod(kOneCard, R"("rateio.dev/isolaton":"mig")"), "did you mean rateio.dev/isolation?"},
      {pod(kOneCard, R"("rateio.dev/gpu-memory":"1Gi")"), "a container's limits"},
      {pod_of(container("main", kOneCard, R"("securityContext":{"privileged":true})")),
       "privileged"},
  };
  for (const auto& [sent, words] : cases) {
    admit(sent);
    EXPECT_THAT(verdict_.warnings, ElementsAre(HasSubstr(words)));
  }
}

TEST_F(Admission, RefusesBadRequestsWithTheCause) {
  const std::vector<std::pair<Json, std::string>> cases{
      {pod(kOneCard, "", R"("nodeName":"plain")"), "sets nodeName"},
      {pod(kHamiShare, R"("nvidia.com/use-gpuuuid":"GPU-1")"), "Rateio chooses the card"},
      {pod(kHamiShare, R"("rateio.dev/isolation":"time-slice")"), "promises a memory cap"},
      {pod(R"("nvidia.com/gpumem":"4Gi")"), "a whole number of MiB"},
      {pod(R"("nvidia.com/gpucores":"101")"), "percent up to 100"},
      {pod(R"("nvidia.com/gpu":"500m")"), "a whole number of cards"},
      {pod(R"("nvidia.com/gpu.shared":"1")"), "whose size Rateio cannot tell"},
      {pod(R"("nvidia.com/gpu":"1","nvidia.com/mig-1g.5gb":"1")"), "another kind of GPU"},
      {pod(R"("nvidia.com/gpu":"1","rateio.dev/gpu":"2")"), "keep only one"},
      {pod(R"("rateio.dev/gpus":"1")"), "none of rateio.dev/gpu,"},
      {pod(R"("rateio.dev/gpu-memory":"4000")"), "give it a unit"},
      {pod("", R"("gpu-fraction":"nan")"), "above 0 and at most 1"},
      {pod("", R"("gpu-fraction":"1.5")"), "above 0 and at most 1"},
      {pod("", R"("gpu-memory":"0")"), "of 0"},
      {pod("", R"("gpu-fraction":"0.5","gpu-memory":"1")"), "keep only one"},
      {pod("", R"("gpu-memory":"1","gpu-fraction-container-name":"x")"), "no such container"},
      {pod_of(container("main", kOneCard,
                        R"("volumeMounts":[{"mountPath":"var/run//rateio/./mps"}])")),
       "would hide the MPS daemon"},
  };
  for (const auto& [sent, words] : cases) {
    const Verdict verdict = judge(sent);
    EXPECT_THAT(verdict.refusal, HasSubstr(words));
    EXPECT_FALSE(verdict.blames_cluster) << words;
  }
}

TEST_F(Admission, RefusesWhatNoNodeCouldTakeUnlessToldToAdmitIt) {
  const Json sent = pod(R"("rateio.dev/gpu-memory":"100Gi")");
  EXPECT_THAT(judge(sent).refusal, HasSubstr("100"));
  EXPECT_TRUE(judge(sent).blames_cluster);
  rules_.admits_impossible = true;
  EXPECT_EQ(ask(sent).card_mib, 102'400);
}

TEST_F(Admission, AnAbsurdRequestForCpuOrMemoryDoesNotCountAsNone) {
  for (const std::string host : {R"("cpu":"9e15")", R"("memory":"7Ei")"}) {
    EXPECT_THAT(judge(pod(host + "," + std::string(kOneCard))).refusal, HasSubstr("needs"));
  }
}

TEST_F(Admission, AManifestAppliedAgainChangesNothingButWhatItMeansTo) {
  defaults_.tolerations = {parsed(R"({"key":"k","operator":"Exists"})")};
  const auto manifest = [](std::string_view value) {
    return pod_of(
        container("main", kHamiShare, fmt::format(R"("env":[{{"name":"A","value":"{}"}}])", value)),
        "", R"("schedulerName":"hami-scheduler")");
  };
  Json stored = *admit(manifest("1")).json();
  erase_member(member(stored, "spec"), "schedulingGates");
  Json kept = keep_rewriting(manifest("1"), stored, defaults_);
  EXPECT_THAT(patch_between(member(stored, "spec"), member(kept, "spec")), IsEmpty());
  kept = keep_rewriting(manifest("2"), stored, defaults_);
  EXPECT_EQ(variable(Field(kept)["spec"]["containers"].items()[0], "A"), "2");
}

TEST_F(Admission, AManifestWhoseInitContainerAsksForFewerCardsCanBeAppliedAgain) {
  const Json manifest = pod(R"("nvidia.com/gpu":"2")", "",
                            R"("initContainers":[)" + container("warm", kOneCard) + "]");
  Json stored = *admit(manifest).json();
  erase_member(member(stored, "spec"), "schedulingGates");
  Json kept = keep_rewriting(manifest, stored, defaults_);
  EXPECT_THAT(patch_between(member(stored, "spec"), member(kept, "spec")), IsEmpty());
}

TEST_F(Admission, KaisShareForAnInitContainerIsHeldByTheFirstContainer) {
  const Json manifest = pod("", R"("gpu-fraction":"0.5","gpu-fraction-container-name":"warm")",
                            R"("initContainers":[)" + container("warm", "") + "]");
  const Verdict verdict = judge(manifest);
  ASSERT_EQ(verdict.refusal, "");
  EXPECT_THAT(verdict.warnings, Contains(HasSubstr("gets the share too")));
  const Part part = read_request(verdict.pod).value().parts.at(0);
  EXPECT_EQ(part.container, "main");
  EXPECT_THAT(part.forerunners, ElementsAre("warm"));
  EXPECT_EQ(part.ask.memory_milli, 500);
  EXPECT_THAT(patch_between(verdict.pod, judge(verdict.pod).pod), IsEmpty());
}

TEST_F(Admission, OnlyANewEphemeralContainerIsChanged) {
  const Json before = pod(kOneCard, "", R"("ephemeralContainers":[{"name":"old"}])");
  const Json sent = pod(kOneCard, "", R"("ephemeralContainers":[{"name":"old"},{"name":"new"}])");
  EXPECT_EQ(wire::to_string({patch_between(sent, admit_debugger(sent, before).pod)}),
            R"([{"op":"add","path":"/spec/ephemeralContainers/1/env",)"
            R"("value":[{"name":"NVIDIA_VISIBLE_DEVICES","value":"void"}]}])");
}

TEST_F(Admission, AReviewHasAPatchOnlyIfThePodChanges) {
  const Json first = review("pods", pod(kHamiShare));
  std::string patch;
  ASSERT_TRUE(absl::Base64Unescape(Field(first)["patch"].text(), &patch));
  EXPECT_THAT(
      *parsed(patch).as<Json::Array>(),
      Contains(object(
          {{"op", "remove"}, {"path", "/spec/containers/0/resources/limits/nvidia.com~1gpumem"}})));
  EXPECT_EQ(wire::to_string(review("pods", *admit(pod(kHamiShare)).json())),
            R"({"uid":"u","allowed":true})");
}

TEST_F(Admission, ACronJobIsJudgedByItsTemplateWithLimitsForRequests) {
  const auto cron_job = [](std::string_view cpu) {
    return parsed(
        fmt::format(R"({{"spec":{{"jobTemplate":{{"spec":{{"template":{{"spec":{{"containers":[
        {{"name":"main","resources":{{"limits":{{"nvidia.com/gpu":"1","cpu":"{}"}}}}}}]}}}}}}}}}}}})",
                    cpu));
  };
  EXPECT_EQ(wire::to_string(review("cronjobs", cron_job("1"))), R"({"uid":"u","allowed":true})");
  const Json refused = review("cronjobs", cron_job("100"));
  EXPECT_THAT(Field(refused)["status"]["message"].text(),
              testing::StartsWith("the template's pod "));
}

TEST_F(Admission, APodOfTheWrongShapeIsAnswered) {
  for (const char* text :
       {"[]", "7", R"({"spec":7,"metadata":{"annotations":[]}})",
        R"({"spec":{"schedulerName":"rateio","containers":[1,{"env":3}]}})",
        R"({"metadata":{"annotations":{"gpu-fraction":"0.5"}}})",
        R"({"spec":{"containers":[{"resources":{"limits":{"nvidia.com/gpu":{}}}}]}})"}) {
    const Json response = review("pods", parsed(text));
    EXPECT_EQ(Field(response)["uid"].text(), "u") << text;
  }
}

TEST(PodPatch, EscapesNamesAndReplacesAListWhoseLengthChanges) {
  const Json patch{patch_between(parsed(R"({"a~/b":1,"same":[{"x":1}],"list":[1],"gone":0})"),
                                 parsed(R"({"list":[1,2],"same":[{"x":1}],"a~/b":2})"))};
  EXPECT_EQ(wire::to_string(patch), R"([{"op":"replace","path":"/list","value":[1,2]},)"
                                    R"({"op":"replace","path":"/a~0~1b","value":2},)"
                                    R"({"op":"remove","path":"/gone"}])");
}

}  // namespace
}  // namespace rateio::kube::admission_test
