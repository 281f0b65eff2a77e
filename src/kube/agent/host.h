// The node's files, as the agent sees them from its container or from the node itself.
#pragma once

#include <filesystem>

#include "kube/agent/start.h"

namespace rateio::kube::agent {

namespace fs = std::filesystem;

struct Driver {
  // On the node. Where it is a whole file system, as the GPU Operator's is, its programs run in it.
  fs::path root;
  bool is_file_system = false;
  // As the agent opens it.
  fs::path nvml;
  // As its programs see them. The second is empty where the driver has no MPS.
  fs::path libraries;
  fs::path mps_control;
};

struct Host {
  // Where the node's root is mounted.
  fs::path root = "/";
  // Of the node's PID namespace.
  fs::path proc = "/proc";
  // On the node: the GPU Operator's, GKE's, that of AKS's older images, and a packaged driver's.
  std::vector<fs::path> driver_roots{"/run/nvidia/driver", "/home/kubernetes/bin/nvidia",
                                     "/usr/local/nvidia", "/"};

  bool is_seen_from_container() const { return root != "/"; }
  fs::path reach(const fs::path& on_node) const { return root / on_node.relative_path(); }

  Result<Driver> find_driver() const;
  Origins origins_of(std::span<const device::Board> boards) const;
  // NVML makes them only in its caller's /dev. From a container, this makes those that are missing
  // in the node's, and in that of a driver with a file system of its own, which CDI specs name.
  Result<std::vector<std::string>> device_files(const Driver& driver, const Seat& seat) const;
};

// Its first MiB.
std::optional<std::string> read_text(const fs::path& file);
// In one step, and with its folder.
Result<> write_text(const fs::path& file, std::string_view text);

}  // namespace rateio::kube::agent
