// A worker's process, as the server sees it.
#pragma once

#include <sys/types.h>

#include <memory>

#include "engine/sandbox/account.h"
#include "engine/sandbox/channel.h"

namespace rateio::engine::sandbox {

// The fields of a process's or a thread's stat that follow its name, which may hold anything.
std::string stat_of(const std::filesystem::path& thread);

// But for id(), channel(), outputs() and release(), it belongs to the thread that started it, and
// dies when that thread ends.
class Process {
 public:
  // Runs this binary again as `rateio worker NAME`, and sends it its terms.
  static Result<std::shared_ptr<Process>> start(const Terms& terms);
  // The same for one that becomes an interpreter, and does not greet.
  static Result<std::shared_ptr<Process>> start(const Launch& launch);

  Process(std::string title, pid_t id, Descriptor socket, Descriptor inputs, Descriptor outputs,
          Descriptor log);

  pid_t id() const { return id_; }
  Channel& channel() { return channel_; }
  int outputs() const { return outputs_.get(); }

  // Waits until it has confined itself. Fails with what became of it: "exited with status 1".
  Result<Confinement> greet(Duration patience);

  // For poll(): readable when it has a question for the broker, and when it has logged something.
  // Negative where there is nothing to wait for.
  int questions() const { return questions_.get(); }
  int log() const { return lines_left_ >= 1 ? log_.get() : -1; }
  // Copies its lines to the server's log, as text and at a bounded rate. False if there were none.
  bool relay_log();
  // In place of those two for an interpreter, which waits at a full pipe: drops what is too much.
  int log_pipe() const { return log_.get(); }
  void drain_log();

  Duration cpu_time() const;
  // Nothing if it has died. Only with `thorough` does it look at each thread.
  std::optional<Vitals> vitals(bool thorough);
  // Gives a seat's shared memory back to the system.
  void release(uint64_t offset, Bytes size);

  void kill() const;
  // True once it is gone, with all its memory. Waits for that for at most `patience`.
  bool reap(Duration patience);
  // After it has died of its own accord: "was killed by SIGSEGV".
  std::string fate();

 private:
  static constexpr double kBurstOfLines = 1000;

  static Result<std::shared_ptr<Process>> run_worker(const std::string& name,
                                                     const std::string& title, Bytes size,
                                                     std::vector<std::string> environment,
                                                     int input);
  void write_line(std::string_view line);

  const std::string title_;
  const pid_t id_;
  Channel channel_;
  const Descriptor outputs_;
  Descriptor log_;
  Descriptor questions_;
  // Set for an interpreter. See launch.cc.
  Descriptor lifeline_;
  const Descriptor status_;
  clockid_t clock_{};
  std::string partial_line_;
  double lines_left_ = kBurstOfLines;
  Time lines_counted_;
  bool has_flooded_ = false;
  // As from waitpid(), once it has been reaped.
  std::optional<int> ending_;
};

}  // namespace rateio::engine::sandbox
