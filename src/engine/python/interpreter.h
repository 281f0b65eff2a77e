#pragma once

#include <functional>
#include <memory>

#include "engine/sandbox/launch.h"
#include "engine/sandbox/process.h"

namespace rateio::engine::python {

// One process. It has a thread that starts it, passes its log on, holds it to its limits and reaps
// it. The methods are for one other thread at a time, and share no lock with anyone else.
class Interpreter {
 public:
  // Called every few milliseconds of a wait, which it ends by failing.
  using Watch = std::function<Result<>()>;

  static Result<std::unique_ptr<Interpreter>> start(sandbox::Launch launch);
  Interpreter(Interpreter&&) = delete;
  // Waits for the process to end.
  ~Interpreter();

  Result<> send(const sandbox::Encoded& message) { return process_->channel().send(message); }
  // After a failure the process is gone, and the error says how: "was killed by SIGSEGV".
  Result<sandbox::Channel::Frame> receive(const Watch& watch);
  // The tensors that came with a frame. Large ones then leave shared memory.
  Result<Buffer> take_tensors(const sandbox::Channel::Frame& frame, size_t sent);

  // Of all its threads. What it has used is then taken to be accounted for.
  Duration cpu_time() const;
  // Zero once it has died.
  Bytes resident() const;
  // Its main thread has a core, or is waiting for one.
  bool is_runnable() const;

  // Moves its main thread.
  void pin(int core);
  // For good, and for all its threads.
  void make_idle() const;

  // Asks it to finalize and exit, and kills it after `grace`. From any thread; the first call
  // counts.
  void dismiss(Duration grace);
  // Kills it, and says what became of it.
  std::string kill();

 private:
  struct Keeper;

  Interpreter(std::shared_ptr<Keeper> keeper, std::shared_ptr<sandbox::Process> process);

  const std::shared_ptr<Keeper> keeper_;
  const std::shared_ptr<sandbox::Process> process_;
  const std::filesystem::path proc_;
  const sandbox::Descriptor sizes_;
  clockid_t clock_{};
  int core_ = -1;
};

}  // namespace rateio::engine::python
