// Where each model's rollout stands, as the records folder keeps it.
#pragma once

#include <filesystem>
#include <map>

#include "config/config.h"
#include "pool/rollout.h"

namespace rateio::engine {

struct RolloutRecord {
  int64_t stable = 0;
  // The latest to be tried, or zero.
  int64_t canary = 0;
  // The canary's. With the two versions, it tells one rollout from another.
  std::string path;
  pool::RolloutProgress progress;

  int64_t winner() const {
    return progress.phase == pool::RolloutProgress::Phase::kPromoted ? canary : stable;
  }
  bool operator==(const RolloutRecord&) const = default;
};

// By model.
using RolloutRecords = std::map<std::string, RolloutRecord, std::less<>>;

// Empty where `folder` is, or has no such file yet.
Result<RolloutRecords> read_rollouts(const std::filesystem::path& folder);
// All or nothing, and on the disk once it returns.
Result<> write_rollouts(const std::filesystem::path& folder, const RolloutRecords& records);

// A loaded config takes the folder below a repository's canary for the stable version. This puts
// the last winner in its place, so that a version which never won does not succeed by default.
Result<> keep_stable_versions(config::Config& config);

}  // namespace rateio::engine
