#include "device/cpu/cores.h"

#include <fmt/ranges.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>

#include "base/log.h"
#include "base/text.h"
#include "device/cpu/memory.h"

namespace rateio::device {
namespace {

std::string own_cgroup() {
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("0::")) return line.substr(3);
  }
  return "/";
}

}  // namespace

std::vector<int> allowed_cores() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof(set), &set) != 0) return {0};
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

std::optional<double> cgroup_cores(const std::filesystem::path& root, std::string_view group) {
  std::optional<double> tightest;
  for (auto folder = std::filesystem::path(group).relative_path();; folder = folder.parent_path()) {
    // "QUOTA PERIOD", or "max PERIOD" for no limit.
    std::ifstream file(root / folder / "cpu.max");
    if (uint64_t quota = 0, period = 0; file >> quota >> period && quota > 0 && period > 0) {
      const double cores = static_cast<double>(quota) / static_cast<double>(period);
      tightest = std::min(cores, tightest.value_or(cores));
    }
    if (folder.empty()) return tightest;
  }
}

std::optional<double> cpu_quota() { return cgroup_cores("/sys/fs/cgroup", own_cgroup()); }

unsigned usable_cores() {
  const auto allowed = static_cast<double>(allowed_cores().size());
  return static_cast<unsigned>(std::min(allowed, std::ceil(cpu_quota().value_or(allowed))));
}

Result<Device> open_cpu(std::string name, const std::vector<int>& cores) {
  Device device{.name = std::move(name), .total_memory = usable_memory()};
  const std::vector<int> allowed = allowed_cores();
  for (const int core : cores) {
    if (!std::ranges::contains(allowed, core)) {
      return fail(Code::kInvalid, "device {} names core {}, but this process may use only cores {}",
                  quote(device.name), core, fmt::to_string(fmt::join(allowed, ", ")));
    }
    device.lanes.push_back({core});
  }
  if (cores.empty()) device.lanes.resize(usable_cores());
  device.description =
      fmt::format("{} CPU core{}", device.lanes.size(), device.lanes.size() == 1 ? "" : "s");
  return device;
}

void pin_this_thread(int core) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);
  if (sched_setaffinity(0, sizeof(set), &set) != 0) {
    log::warning("cannot pin a lane to core {}: {}", core, std::strerror(errno));
  }
}

}  // namespace rateio::device
