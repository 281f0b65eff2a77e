#pragma once

#include <map>
#include <stop_token>

#include "engine/mailbox_thread.h"
#include "engine/messages.h"
#include "engine/model_loader.h"

namespace rateio::engine {

// Holds models and runs them, in this process: a thread for each lane, and one that loads.
class Worker {
 public:
  // `report` is called on those threads. Lanes are numbered in the order of their devices.
  Worker(std::vector<device::Device> devices, std::filesystem::path hub_cache,
         std::function<void(Report)> report);
  ~Worker() { stop(); }

  // From any thread. Never waits for the work, and never calls `report` itself.
  void send(Order order);

  // Abandons what is under way. No report follows its return.
  void stop();

 private:
  struct Run {
    RunOrder order;
    std::stop_token stop;
  };

  // A lane's latest run, by either kind of order.
  struct Current {
    RunId run{};
    std::stop_source stop;
  };

  // Requires the lock. Has no stop state if the lane has moved on to a later run.
  std::stop_source stop_source_for(LaneId lane, RunId run);
  void load(const LoadOrder& order);
  void run(const Run& run, DeviceId device);

  const std::vector<device::Device> devices_;
  const std::filesystem::path hub_cache_;
  const std::function<void(Report)> report_;

  // Guards these two. An entry of `models_` never changes once it is there.
  std::mutex mutex_;
  std::map<std::pair<ModelId, DeviceId>, LoadedModel> models_;
  std::vector<Current> current_;

  std::stop_source stopping_;
  std::deque<MailboxThread<Run>> lanes_;
  MailboxThread<LoadOrder> loader_;
};

}  // namespace rateio::engine
