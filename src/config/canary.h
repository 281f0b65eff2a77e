// A model's `version` and `canary`.
#pragma once

#include <map>

#include "config/config.h"
#include "config/setting.h"
#include "pool/rollout_terms.h"

namespace rateio::config {

struct Canary {
  pool::RolloutTerms terms;
  // Only where a repository's folder is the canary and no `version` names the stable one: the
  // file of each version that might be. engine/rollout_file.h makes the choice.
  std::map<int64_t, std::filesystem::path> candidates;
  // By its own `version`, rather than by being the highest.
  bool is_named = false;

  bool operator==(const Canary&) const = default;
};

// Replaces `versions`, which would be served without those two keys, with the ones that are. Call
// it before other settings are read.
Result<> read_versions(const Section& keys, std::vector<Model>& versions);

}  // namespace rateio::config
