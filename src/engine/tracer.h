#pragma once

#include <memory>

namespace rateio::engine {

class Engine;

// Makes spans of what the engine did, where the config has `tracing`. It observes the engine, so
// make it before Engine::start(), and destroy it after Engine::stop().
class Tracer {
 public:
  explicit Tracer(Engine& engine);
  ~Tracer();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::engine
