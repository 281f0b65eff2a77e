#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "config/control.h"

namespace rateio::engine {
class Accountant;
class Engine;
}  // namespace rateio::engine

namespace rateio::cli {

class Listeners;

// Reads the config again and has the server follow it, or only one model of it, on a thread of its
// own. Safe from any thread.
class Reloader {
 public:
  using Changes = Result<std::vector<std::string>>;
  using Done = std::move_only_function<void(Changes)>;

  // `known` is Setup's.
  Reloader(config::Arguments arguments, config::Config known, engine::Engine& engine,
           Listeners& listeners, const engine::Accountant& accountant);

  // No reload begins before the first models have loaded.
  void allow();
  // Those who ask while one is under way share the next. `done` may be empty.
  void ask(std::string actor, Done done);
  // These take turns with reloads.
  void ask_for(std::string actor, config::ModelChange change, Done done);
  // Gives up what is under way, and refuses the rest.
  void stop();

 private:
  struct Asked {
    std::string actor;
    // Empty for a reload.
    std::optional<config::ModelChange> change;
    Done done;
  };

  void queue(Asked asked);
  void work(const std::stop_token& stop);
  Result<config::Config> read() const;
  Changes reload(const std::stop_token& stop);
  Changes change_model(const config::ModelChange& change, const std::stop_token& stop);
  void follow_each_model(const std::stop_token& stop);
  Changes install(config::Config next, const std::stop_token& stop,
                  const std::set<std::string>& bystanders = {});
  void audit(const Asked& asked, const Changes& changes);

  const config::Arguments arguments_;
  config::Config known_;  // The thread's.
  engine::Engine& engine_;
  Listeners& listeners_;
  const engine::Accountant& accountant_;

  // Guards the members down to the thread.
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool is_allowed_ = false;
  bool has_stopped_ = false;
  std::deque<Asked> asked_;
  std::jthread thread_;
};

}  // namespace rateio::cli
