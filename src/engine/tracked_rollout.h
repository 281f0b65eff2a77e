// One model's rollout among the catalog's entries. It has no lock, clock or I/O of its own.
#pragma once

#include "engine/catalog.h"
#include "engine/rollout_file.h"
#include "engine/rollouts.h"

namespace rateio::engine {

struct TrackedRollout {
  // The live entries of the two versions.
  struct Entries {
    std::vector<ModelId> stable;
    std::vector<ModelId> canary;

    bool operator==(const Entries&) const = default;
  };

  // Keeps traffic from a canary that clients could not use, and rolls it back. Returns whether it
  // has just done the latter.
  bool vet(const Catalog& catalog, Time now);
  Result<> obey(Rollouts::Command command, const Catalog& catalog);

  Split split() const;
  RolloutRecord record() const;
  RolloutStatus status(Time now) const;

  std::string name;
  // Its progress is that of `rollout`.
  RolloutRecord key;
  Entries entries;
  pool::Rollout rollout;
  std::optional<Time> failing_since;

  // What is shown while a change is on its way to the disk.
  RolloutStatus shown;
  bool is_unsaved = false;
  // As the catalog has it.
  std::optional<Split> applied;
};

}  // namespace rateio::engine
