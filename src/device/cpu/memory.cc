#include "device/cpu/memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace rateio::device {

std::optional<Bytes> cgroup_memory(const std::filesystem::path& root, std::string_view membership) {
  std::optional<Bytes> tightest;
  // A container may have its own group mounted as the root, so folders on the way may be missing.
  const auto climb = [&](const std::filesystem::path& mount, const std::filesystem::path& group,
                         const char* name) {
    for (auto folder = group.relative_path();; folder = folder.parent_path()) {
      // No limit is "max" in version 2, and a huge number in version 1.
      std::ifstream file(mount / folder / name);
      if (Bytes limit; file >> limit.count) tightest = std::min(limit, tightest.value_or(limit));
      if (folder.empty()) return;
    }
  };
  std::istringstream lines{std::string(membership)};
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    if (controllers.empty()) climb(root, group, "memory.max");
    if (("," + controllers + ",").contains(",memory,")) {
      climb(root / "memory", group, "memory.limit_in_bytes");
    }
  }
  return tightest;
}

Bytes usable_memory() {
  const Bytes physical{static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))};
  std::ostringstream membership;
  membership << std::ifstream("/proc/self/cgroup").rdbuf();
  return std::min(physical, cgroup_memory("/sys/fs/cgroup", membership.view()).value_or(physical));
}

Bytes memory_for_requests() {
  Bytes memory = usable_memory();
  for (const auto resource : {RLIMIT_DATA, RLIMIT_AS}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) {
      // These also count what is mapped and never touched: most of each stack, and of a parser.
      memory = std::min(memory, Bytes{limit.rlim_cur / 2});
    }
  }
  return memory;
}

}  // namespace rateio::device
