// A fuzzed config may name any path, URL or program, so the kernel keeps them out of reach.
#pragma once

#include <filesystem>

#include "base/error.h"

namespace rateio::fuzz {

// From now on the process makes no socket but a pair of its own, starts no program, has none of its
// caller's variables, and opens files only in `folder` and its own part of /proc. Fails with
// kUnsupported where the kernel has no Landlock, and then only files are not fenced.
Result<> fence_in(const std::filesystem::path& folder);

}  // namespace rateio::fuzz
