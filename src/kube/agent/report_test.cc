#include "kube/agent/report.h"

#include "config/scratch_folder.h"
#include "kube/agent/host.h"
#include "kube/agent/scene_test.h"

namespace rateio::kube::agent::report_test {
namespace {

using Report = Scene;
using Drivers = config::ScratchFolder;

TextMap opted_in() { return {{"rateio.dev/share", "true"}}; }

std::string label_changes(const OwnNode& node, const TextMap& labels) {
  const Json patch = patch_for(node, Inventory(), labels).value();
  const Field changes = Field(patch)["metadata"]["labels"];
  return changes ? wire::to_string(*changes.json()) : "";
}

TEST(Model, IsTheKnownCardsNameOrATidyOneThatALabelCanHold) {
  EXPECT_EQ(model_of("NVIDIA A100-SXM4-80GB"), "A100-80GB");
  EXPECT_EQ(model_of("Tesla T4"), "T4");
  EXPECT_EQ(model_of("GRID A100D-10C"), "GRID-A100D-10C");
  EXPECT_EQ(model_of("NVIDIA GeForce GTX 1080 (rev. a)"), "GTX-1080-rev.-a");
  EXPECT_EQ(model_of(std::string(62, 'x') + " y"), std::string(62, 'x'));
  EXPECT_EQ(model_of("\"\n"), "unknown");
}

TEST_F(Report, ACardWhoseProfilesTheSchedulerCannotReadDoesNotCloseTheNode) {
  board.is_mig = true;
  board.profiles = {{"16g.1tb", 0, 16, 16, 1, 1000}};
  const CardReport card = describe(board);
  EXPECT_THAT(card.problem, HasSubstr("MIG profiles"));
  EXPECT_TRUE(decode_inventory(encode(Inventory{.cards = {card}})));
}

TEST_F(Report, NoLabelIsOneThatSummonsNvidiasOwnPlugin) {
  board.major_version = 8;
  board.minor_version = 9;
  const TextMap labels =
      labels_of({.driver = "550.54", .cards = {describe(board)}}, std::span(&board, 1), 12'040);
  EXPECT_EQ(labels.at("nvidia.com/gpu.family"), "ada-lovelace");
  EXPECT_EQ(labels.at("nvidia.com/cuda.driver.rev"), "");
  EXPECT_EQ(labels.at("nvidia.com/cuda.runtime.minor"), "4");
  EXPECT_FALSE(labels.contains("nvidia.com/gpu.present"));
  EXPECT_FALSE(labels.contains("nvidia.com/mps.capable"));
}

TEST(Labels, ThoseOfFeatureDiscoveryAreNeitherChangedNorTakenBack) {
  OwnNode node{
      .labels = {{"nvidia.com/gpu.count", "8"}, {"nvidia.com/gpu.memory", "1"}},
      .annotations = {{"rateio.dev/gpu-labels", "nvidia.com/gpu.count,nvidia.com/gpu.memory"}}};
  const TextMap wanted{{"nvidia.com/gpu.count", "4"}, {"rateio.dev/gpu.model", "L4"}};
  EXPECT_EQ(
      label_changes(node, wanted),
      R"({"nvidia.com/gpu.memory":null,"nvidia.com/gpu.count":"4","rateio.dev/gpu.model":"L4"})");
  node.annotations["nfd.node.kubernetes.io/feature-labels"] = "cpu-model.id,nvidia.com/gpu.product";
  EXPECT_EQ(label_changes(node, wanted), R"({"rateio.dev/gpu.model":"L4"})");
  EXPECT_EQ(label_changes(node, {}), "");
}

TEST(Labels, AnEditedListCannotMakeTheAgentRemoveOthers) {
  const OwnNode node{.labels = opted_in(),
                     .annotations = {{"rateio.dev/gpu-labels", "rateio.dev/share"}}};
  EXPECT_EQ(label_changes(node, {}), "");
}

TEST(Stance, ANodeThatItNeverServedIsOnlyObservedWhateverItsPodsSay) {
  const Stance stance = take_stance({}, std::nullopt, {true, true});
  EXPECT_FALSE(stance.reports || stance.serves_kubelet);
  EXPECT_EQ(patch_for({}, std::nullopt, TextMap{{"rateio.dev/gpu.model", "L4"}}), std::nullopt);
}

TEST(Stance, ARefusalEndsThePluginOnlyOnceItsPodsHaveGone) {
  const OwnNode node{.labels = opted_in()};
  EXPECT_EQ(take_stance(node, std::nullopt, {}), (Stance{"", true, true}));
  EXPECT_EQ(take_stance(node, "a rival", {true}), (Stance{"a rival", true, true}));
  EXPECT_EQ(take_stance(node, "a rival", {}), (Stance{"a rival", true, false}));
}

TEST(Stance, APluginThatHasGoneOrServesOtherDevicesIsNoRival) {
  const auto rival = [](std::string_view resource, const char* count) {
    const Json node = object({{"status", object({{"allocatable", object({{resource, count}})}})}});
    return read_own_node(node).rival_resource;
  };
  EXPECT_EQ(rival("nvidia.com/gpu.shared", "1k"), "nvidia.com/gpu.shared");
  EXPECT_EQ(rival("nvidia.com/gpu", "0"), "");
  EXPECT_EQ(rival("nvidia.com/hostdev", "4"), "");
}

TEST_F(Drivers, ArePreferredInOrderAndTheirLinksStayWithinTheirOwnRoot) {
  const Host host{.root = folder};
  EXPECT_THAT(host.find_driver().error().message, HasSubstr("/run/nvidia/driver"));

  const fs::path packaged = write("opt/libnvidia-ml.so.575");
  fs::create_directories(folder / "usr/lib64");
  fs::create_symlink("/opt/libnvidia-ml.so.575", folder / "usr/lib64/libnvidia-ml.so.1");
  EXPECT_EQ(host.find_driver()->nvml, packaged);
  EXPECT_EQ(host.find_driver()->mps_control, "");

  write("home/kubernetes/bin/nvidia/lib64/libnvidia-ml.so.1");
  write("home/kubernetes/bin/nvidia/bin/nvidia-cuda-mps-control");
  EXPECT_EQ(host.find_driver()->libraries, "/home/kubernetes/bin/nvidia/lib64");
  EXPECT_EQ(host.find_driver()->mps_control,
            "/home/kubernetes/bin/nvidia/bin/nvidia-cuda-mps-control");

  for (const char* file :
       {"dev/null", "usr/lib64/libnvidia-ml.so.1", "usr/bin/nvidia-cuda-mps-control"}) {
    write(std::string("run/nvidia/driver/") + file);
  }
  EXPECT_TRUE(host.find_driver()->is_file_system);
  EXPECT_EQ(host.find_driver()->mps_control, "/usr/bin/nvidia-cuda-mps-control");
}

}  // namespace
}  // namespace rateio::kube::agent::report_test
