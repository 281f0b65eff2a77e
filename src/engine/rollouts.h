#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace rateio::engine {

class Engine;

struct RolloutStatus {
  // What one version has shown in the present step, or in the last.
  struct Version {
    int64_t version = 0;
    uint64_t requests = 0;
    uint64_t errors = 0;
    std::optional<Duration> p50;
    std::optional<Duration> p95;
  };

  std::string model;
  // "shadowing", "running", "waiting" (for an operator), "promoted" or "rolled_back".
  std::string state;
  // From 1.
  uint32_t step = 1;
  uint32_t steps = 1;
  // Of the traffic, that the canary answers or gets a copy of.
  double part = 0;
  Version stable;
  Version canary;
  // For a person: what it waits for, or why it ended. It names no tenant and no other model.
  std::string reason;
};

// Carries out every model's rollout, and remembers where each stands. It observes the engine, so
// make it before Engine::start(). Safe from any thread.
class Rollouts {
 public:
  enum class Command { kPromote, kRollBack, kRestart };
  using Done = std::move_only_function<void(Result<RolloutStatus>)>;

  // With no `records` folder, nothing outlives the process.
  static Result<std::unique_ptr<Rollouts>> open(Engine& engine,
                                                const std::filesystem::path& records);
  // Requires Engine::stop().
  ~Rollouts();

  // By name. Never waits for the disk.
  std::vector<RolloutStatus> list() const;

  // Returns at once. `done` is called on any thread, once the outcome is on the disk.
  void command(std::string model, Command command, std::string actor, Done done);

 private:
  class State;

  Rollouts();

  std::unique_ptr<State> state_;
};

}  // namespace rateio::engine
