#include "kube/plugin/cdi.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "config/scratch_folder.h"

namespace rateio::kube::cdi_test {
namespace {

using testing::HasSubstr;

// For a driver that runs in a container, as the GPU Operator's does.
constexpr std::string_view kToolkitSpec = R"(
cdiVersion: 0.7.0
kind: nvidia.com/gpu
devices:
  - name: GPU-a
    containerEdits:
      deviceNodes: [{path: /dev/nvidia0}, {path: /dev/dri/renderD128}]
  - name: GPU-b
    containerEdits:
      deviceNodes: [{path: /dev/nvidia1}, {path: /dev/dri/renderD129}]
  - name: all
    containerEdits:
      deviceNodes: [{path: /dev/nvidia0}, {path: /dev/nvidia1}, {path: /dev/nvidia-uvm, major: 9}]
containerEdits:
  env: [NVIDIA_VISIBLE_DEVICES=all, NVIDIA_CTK_LIBCUDA_DIR=/lib]
  deviceNodes:
    - {path: /dev/nvidiactl, hostPath: /driver/dev/nvidiactl}
    - {path: /dev/nvidia-caps/nvidia-cap1}
  hooks:
    - {hookName: createContainer, path: /bin/hook, args: [hook, "580"], timeout: 5, newer: x}
  mounts:
    - {hostPath: /driver/lib/libcuda.so.580, containerPath: /lib/libcuda.so.580, options: [ro]}
    - {hostPath: /tmp/nvidia-mps, containerPath: /tmp/nvidia-mps}
)";

class Cdi : public config::ScratchFolder {
 protected:
  PluginOptions options() const { return {.cdi = folder / "run", .toolkit_specs = folder / "etc"}; }
};

TEST_F(Cdi, GivesAContainerItsOwnCardAndTheDriverAndNoMore) {
  write("etc/nvidia.yaml", kToolkitSpec);
  const Delivery delivery{.uuids = {"GPU-b"}, .device_files = {"/dev/nvidia1"}};
  const std::string spec = cdi_spec(7, delivery, find_driver_edits(options()).value());
  EXPECT_EQ(spec, wire::to_string(wire::parse_json(R"({
    "cdiVersion": "0.5.0", "kind": "rateio.dev/gpu",
    "devices": [{"name": "slot-7", "containerEdits": {
      "env": ["NVIDIA_CTK_LIBCUDA_DIR=/lib", "NVIDIA_VISIBLE_DEVICES=void"],
      "deviceNodes": [
        {"path": "/dev/dri/renderD129", "hostPath": "/driver/dev/dri/renderD129"},
        {"path": "/dev/nvidia-uvm", "hostPath": "/driver/dev/nvidia-uvm"},
        {"path": "/dev/nvidia1", "hostPath": "/driver/dev/nvidia1"},
        {"path": "/dev/nvidiactl", "hostPath": "/driver/dev/nvidiactl"}],
      "hooks": [
        {"hookName": "createContainer", "path": "/bin/hook", "args": ["hook", "580"], "timeout": 5}],
      "mounts": [{"hostPath": "/driver/lib/libcuda.so.580", "containerPath": "/lib/libcuda.so.580",
                  "options": ["ro"]}]}}]})")
                                      .value()));
  EXPECT_EQ(cdi_device(7), "rateio.dev/gpu=slot-7");
}

TEST_F(Cdi, PrefersTheRenewedSpecAndPassesOverOthers) {
  write("etc/nvidia.yaml", kToolkitSpec);
  write("run/zebra.json", R"({"kind": "example.com/zebra"})");
  write("run/yak.yaml", "kind: [");
  write("run/nvidia.json", R"({"kind": "nvidia.com/gpu", "containerEdits": {
    "deviceNodes": [{"path": "/dev/nvidiactl"}], "mounts": [{"hostPath": "/new"}]}})");
  const DriverEdits driver = find_driver_edits(options()).value();
  EXPECT_EQ(Field(driver.mounts.at(0))["hostPath"].text(), "/new");
  EXPECT_EQ(driver.device_root, "");
}

TEST_F(Cdi, MountsTheDriversFolderWhereThereIsNoToolkit) {
  PluginOptions with_folder = options();
  with_folder.driver = "/opt/nvidia";
  EXPECT_THAT(cdi_spec(0, {}, find_driver_edits(with_folder).value()),
              HasSubstr(R"("hostPath":"/opt/nvidia","containerPath":"/usr/local/nvidia")"));
}

TEST_F(Cdi, SaysHowToMakeASpecWhereNoneIsOfUse) {
  EXPECT_THAT(find_driver_edits(options()).error().message, HasSubstr("nvidia-ctk cdi generate"));
  write("etc/nvidia.yaml", "kind: nvidia.com/gpu");
  EXPECT_THAT(find_driver_edits(options()).error().message,
              HasSubstr("nvidia.yaml lacks the driver's libraries"));
}

}  // namespace
}  // namespace rateio::kube::cdi_test
