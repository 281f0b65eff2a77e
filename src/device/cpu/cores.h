#pragma once

#include <filesystem>
#include <string_view>

#include "base/error.h"
#include "device/device.h"

namespace rateio::device {

// How many cores this process can keep busy: those it may run on, or fewer under a cgroup's quota.
unsigned usable_cores();

// Those that this process may run on.
std::vector<int> allowed_cores();

// The tightest cgroup v2 CPU quota on `group` or above it, up to `root`, in cores.
std::optional<double> cgroup_cores(const std::filesystem::path& root, std::string_view group);

// The same for this process.
std::optional<double> cpu_quota();

// A lane pinned to each of `cores`; with none, an unpinned lane for each usable core.
Result<Device> open_cpu(std::string name, const std::vector<int>& cores);

void pin_this_thread(int core);

}  // namespace rateio::device
