#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "config/load.h"

namespace rateio::engine {
class Accountant;
class Engine;
}  // namespace rateio::engine

namespace rateio::cli {

class Listeners;

// Reads the config again and has the server follow it, on a thread of its own. Safe from any
// thread.
class Reloader {
 public:
  using Changes = Result<std::vector<std::string>>;
  using Done = std::move_only_function<void(Changes)>;

  Reloader(config::Arguments arguments, engine::Engine& engine, Listeners& listeners,
           const engine::Accountant& accountant);

  // No reload begins before the first models have loaded.
  void allow();
  // Those who ask while one is under way share the next. `done` may be empty.
  void ask(std::string actor, Done done);
  // Gives up what is under way, and refuses the rest.
  void stop();

 private:
  void work(const std::stop_token& stop);
  Changes reload(const std::stop_token& stop);

  const config::Arguments arguments_;
  engine::Engine& engine_;
  Listeners& listeners_;
  const engine::Accountant& accountant_;

  // Guards the members down to the thread.
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool is_allowed_ = false;
  bool has_stopped_ = false;
  std::vector<std::pair<std::string, Done>> asked_;
  std::jthread thread_;
};

}  // namespace rateio::cli
