// The agent's side towards the kubelet: a device plugin whose devices are interchangeable slots.
// `Allocate` names no pod, so a slot gets its cards only when its container is about to start.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/error.h"

namespace rateio::kube {

struct Holder {
  std::string space;
  std::string pod;
  std::string container;
};

// Devices that the kubelet has given to a container, by whichever plugin.
struct Holding {
  Holder holder;
  std::string resource;
  std::vector<std::string> devices;
};

// What one container is to be given.
struct Delivery {
  // Of its cards, or of its MIG instances.
  std::vector<std::string> uuids;
  // Its own device files, such as /dev/nvidia3 and an instance's under /dev/nvidia-caps.
  std::vector<std::string> device_files;
  // The pipes of its card's MPS daemon. Empty unless it is a client of that.
  std::filesystem::path mps_pipes;
  // The node's folder that is that daemon's /dev/shm, and so must be its clients'.
  std::filesystem::path mps_memory;
};

struct PluginOptions {
  std::filesystem::path kubelet = "/var/lib/kubelet";
  // Has the same path on the node as in the agent's container.
  std::filesystem::path run = "/run/rateio";
  // Where the runtime reads CDI specs. Empty where it has no CDI.
  std::filesystem::path cdi;
  // With CDI, the driver's files are those in the spec of NVIDIA's toolkit, in `cdi` or here.
  std::filesystem::path toolkit_specs = "/etc/cdi";
  // Failing that, this folder of the node, with the driver's lib64 and bin, is /usr/local/nvidia.
  std::filesystem::path driver;
};

// From the kubelet's pod-resources API.
Result<std::vector<Holding>> list_holdings(const std::filesystem::path& kubelet);

// What shows that another GPU plugin serves this node, or nothing.
std::optional<std::string> find_rival(const std::filesystem::path& kubelet);

class DevicePlugin {
 public:
  // It may block for a few seconds, and is called from several threads. An error keeps the
  // container from starting, until the kubelet tries again. An init container that ends goes by the
  // name of the container that gets its slots next.
  using Prepare = std::function<Result<Delivery>(const Holder&)>;

  // Registers, and does so again whenever the kubelet restarts.
  static Result<std::unique_ptr<DevicePlugin>> start(PluginOptions options, uint32_t slots,
                                                     Prepare prepare);
  // Running containers keep what they have.
  ~DevicePlugin();

  void set_slots(uint32_t slots);

 private:
  class State;
  explicit DevicePlugin(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace rateio::kube
