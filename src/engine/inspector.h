#pragma once

#include <atomic>
#include <memory>

#include "engine/inspection.h"
#include "engine/mailbox_thread.h"

namespace rateio::engine {

// Inspects each model on a thread of its own, so that a download or a dead disk holds up no other.
// The pool limits how many there are at once.
class Inspector {
 public:
  using Work = std::move_only_function<Result<Inspection>(const std::stop_token&)>;
  // Called on one thread, of normal priority.
  using Done = std::function<void(ModelId, Result<Inspection>)>;

  explicit Inspector(Done done) : state_(std::make_shared<State>(std::move(done))) {}
  ~Inspector() { stop(); }

  // From any thread. `work` may outlive this, so it must own what it uses.
  void start(ModelId model, Work work);

  // Done is not called after this returns. An inspection that does not end soon is left behind.
  void stop();

 private:
  using Task = std::move_only_function<void()>;

  struct State {
    Done done;
    std::stop_source stopping;
    std::atomic<size_t> running = 0;
    // Threads are started from here, since they inherit their parent's core and priority.
    MailboxThread<Task> tasks{[] {}, [](Task task) { task(); }};
  };

  std::shared_ptr<State> state_;
};

}  // namespace rateio::engine
