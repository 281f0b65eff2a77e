#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "engine/edition.h"
#include "engine/sandbox/grants.h"
#include "engine/sandbox/process.h"
#include "engine/worker.h"

namespace rateio::engine::sandbox {

// Starts a worker process when there is work for it, stands between it and the engine,
// and ends it when it is idle or unsound. It has a thread only while there is a process or an
// order.
class Supervisor final : public Worker {
 public:
  Supervisor(std::shared_ptr<const Edition> edition, SandboxId id,
             std::vector<device::Device> devices, Reporter report);
  ~Supervisor() override { Supervisor::stop(); }

  void send(Order order) override;
  void stop() override;
  void follow(const std::shared_ptr<const Edition>& edition) override { edition_ = edition; }

 private:
  // Why the process must end: "was killed by SIGSEGV".
  using Verdict = std::optional<std::string>;

  // With the lock held.
  void hand_to_thread(Order order);
  void wake() const;
  // With it released, after Account::open().
  void transmit(Process& process, Order order);

  // The rest is for the supervisor's thread.
  void supervise();
  bool is_finished();
  void dispatch();
  void dispatch(Order order);
  // With the lock held. Opens the run in the account, or else answers for the worker.
  std::optional<Report> take_on(RunOrder& order);
  void begin_load(LoadOrder order);
  void fail_load(const LoadOrder& order, Error error);
  Verdict launch();
  Verdict attend();
  Verdict read_reports();
  Result<> accept(const Channel::Frame& frame);
  Verdict examine();
  void release_idle_regions(Time time);
  // Without a reason, it was merely idle.
  void end_process(const Verdict& reason);

  std::atomic<std::shared_ptr<const Edition>> edition_;
  const SandboxId id_;
  const std::vector<device::Device> devices_;
  const Reporter report_;

  // Guards the members down to the next gap. Only the thread changes `process_`.
  std::mutex mutex_;
  std::condition_variable finished_;
  bool has_thread_ = false;
  bool stopping_ = false;
  Descriptor alarm_;
  std::deque<Order> inbox_;
  std::shared_ptr<Process> process_;
  // Set once the process has confined itself.
  std::optional<Account> account_;
  // When each seat whose region holds memory last got a run.
  std::map<size_t, Time> regions_;
  bool releasing_ = false;
  // The thread is in a long wait, since nothing has happened for a while.
  bool dozing_ = false;
  Time last_order_;
  Verdict failure_;

  // They are those of the edition that it was made for, which is kept until they are needed.
  std::shared_ptr<const Edition> first_edition_ = edition_;
  std::optional<Terms> terms_;
  // For a process that is yet to start.
  std::vector<LoadOrder> waiting_;
  // For as long as the weights are loading or held, since parking reads the files again.
  std::map<std::pair<WeightsId, DeviceId>, Grant> grants_;
  // Killed, but not yet gone.
  std::shared_ptr<Process> dying_;
  Time started_;
  Time next_start_;
  Time next_examination_;
  Duration back_off_{};
};

}  // namespace rateio::engine::sandbox
