#pragma once

#include <deque>
#include <stop_token>

#include "engine/messages.h"
#include "engine/model_store.h"
#include "engine/seat.h"
#include "engine/worker.h"

namespace rateio::engine {

// Holds models and runs them, in this process: a thread for each seat of each lane, one for each
// load, and one that reports for seats of low priority.
class LocalWorker final : public Worker {
 public:
  LocalWorker(std::vector<device::Device> devices, config::GraphCache cache, Reporter report);
  ~LocalWorker() override;

  void send(Order order) override;

  void stop() override;

 private:
  // A seat's latest run, by any kind of order.
  struct Current {
    RunId run{};
    std::stop_source stop;
    uint32_t overtakers = 0;
  };

  struct Place {
    Place(LocalWorker& worker, DeviceId device_id, Seat::Options options);

    const DeviceId device;
    Current current;  // Guarded by the worker's lock.
    // For the relay, in a list that takes no lock.
    RunReport finished;
    Place* next_finished = nullptr;
    Seat seat;
  };

  void carry_out(LoadOrder order) { store_.carry_out(std::move(order)); }
  void carry_out(CancelLoadOrder order) { store_.carry_out(order); }
  void carry_out(UnloadOrder order) { store_.carry_out(order); }
  void carry_out(RunOrder order);
  void carry_out(YieldOrder order);
  void carry_out(CancelOrder order);
  // Requires the lock. Null if the seat has moved on to a later run.
  Place* place_of(LaneId lane, uint32_t seat, RunId run);
  void relay();

  const std::vector<device::Device> devices_;
  const std::function<void(Report)> report_;
  ModelStore store_;
  std::vector<std::optional<int>> cores_;  // By lane.

  // Guards each place's `current`.
  std::mutex mutex_;

  std::stop_source stopping_;
  std::atomic<Place*> finished_ = nullptr;
  sem_t some_finished_{};
  std::deque<Place> places_;  // By lane, then by seat.
  std::thread relay_;
};

}  // namespace rateio::engine
