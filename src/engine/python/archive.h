// Python environments that come as archives. Several servers may share the cache.
#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>

#include "base/error.h"

namespace rateio::engine::python {

struct Unpacked {
  std::filesystem::path folder;
  // No server removes the folder while this is held.
  std::shared_ptr<const void> lease;
};

// Unpacks it into `cache` unless it is there, which blocks. It also removes what nobody holds and
// no archive would lead to again: those that have changed or gone, and attempts that were cut off.
Result<Unpacked> unpack(const std::filesystem::path& archive, const std::filesystem::path& cache,
                        const std::stop_token& stop);

}  // namespace rateio::engine::python
