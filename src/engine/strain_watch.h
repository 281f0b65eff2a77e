#pragma once

#include <memory>
#include <string>

namespace rateio::engine {

class Engine;

// Keeps the autoscaling signal up to date. It observes the engine, so make it before
// Engine::start(), and destroy it after Engine::stop().
class StrainWatch {
 public:
  // `pool` is NAMESPACE/NAME, or empty for a server that is no pool's replica.
  StrainWatch(Engine& engine, const std::string& pool);
  ~StrainWatch();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::engine
