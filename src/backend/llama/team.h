#pragma once

#include <sched.h>

#include <atomic>
#include <optional>
#include <span>

#include "base/units.h"

namespace rateio::backend::llama {

// The threads of one run: the caller, and one of its priority for each further lane. libllama's
// OpenMP runtime keeps them from run to run; this puts each on its lane's core, and times them.
class Team {
 public:
  // A lane's core, if it has one. The first is the caller's own.
  using Cores = std::span<const std::optional<int>>;

  explicit Team(Cores cores);
  Team(Team&&) = delete;

  int size() const { return static_cast<int>(cores_.size()); }

  // Call it once. Returns the CPU time of all but the caller.
  Duration disband();

 private:
  void join();

  Cores cores_;
  const bool is_idle_;
  const Duration began_;
  std::atomic<Duration::rep> spent_ = 0;
};

}  // namespace rateio::backend::llama
