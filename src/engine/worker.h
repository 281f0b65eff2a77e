#pragma once

#include <functional>

#include "engine/messages.h"

namespace rateio::engine {

struct Edition;

// Holds models and runs them: in the server's process, or in a sandbox. Lanes are numbered in the
// order of their devices.
class Worker {
 public:
  // Called on a thread of the worker's that has normal priority, with no lock held.
  using Reporter = std::function<void(Report)>;

  virtual ~Worker() = default;

  // From any thread. Never waits for the work, and never reports from within the call.
  virtual void send(Order order) = 0;

  // A reload has replaced the config. From any thread.
  virtual void follow(const std::shared_ptr<const Edition>& /*edition*/) {}

  // Abandons what is under way. No report follows its return.
  virtual void stop() = 0;
};

}  // namespace rateio::engine
