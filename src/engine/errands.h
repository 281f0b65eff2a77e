#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace rateio::engine {

// Slow work that must hold up neither runs nor other such work. Each errand has a thread of its
// own, which makes way for runs but is never starved.
class Errands {
 public:
  // Runs on a thread of normal priority, one at a time, and never once close() has returned.
  using Ending = std::move_only_function<void()>;
  // It may be abandoned, so it must own all that it uses.
  using Work = std::move_only_function<Ending()>;

  // Threads inherit their priority and their cores, so this needs a normal one. The functions run
  // as an Ending does. `on_busy` is told when the first errand begins and when the last has ended.
  Errands(std::function<void()> each_second, std::function<void(bool)> on_busy);
  Errands(Errands&&) = delete;
  ~Errands() { close(); }

  // From any thread. After close(), the work is dropped.
  void start(Work work);

  // Waits a second for errands under way, and abandons those that have not ended by then.
  void close();

 private:
  struct Errand;
  struct Desk;

  void keep();
  void launch(Errand& errand);

  const std::function<void()> each_second_;
  const std::function<void(bool)> on_busy_;
  const std::shared_ptr<Desk> desk_;
  std::thread keeper_;
};

}  // namespace rateio::engine
