#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "base/units.h"

namespace rateio::device {

// The tightest memory limit on the cgroups in `membership`, which is the text of /proc/PID/cgroup,
// or on any above them. `root` is where version 2 is mounted, or holds version 1's `memory`.
std::optional<Bytes> cgroup_memory(const std::filesystem::path& root, std::string_view membership);

// What this process may use: the machine's memory, or less under a cgroup's limit.
Bytes usable_memory();

// The same, or half of `ulimit -d` or `ulimit -v` if that is less.
Bytes memory_for_requests();

}  // namespace rateio::device
