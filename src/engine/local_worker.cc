#include "engine/local_worker.h"

#include <pthread.h>

#include <utility>

#include "base/clock.h"
#include "engine/language_runs.h"
#include "pool/actions.h"

namespace rateio::engine {
namespace {

RunReport run(const RunOrder& order, const LoadedModel* model, bool on_card,
              std::span<const std::optional<int>> cores, const std::stop_token& stop) {
  RunReport report{.run = order.run, .started = now()};
  if (model == nullptr) {
    report.outputs = fail(Code::kUnavailable, "the model is not loaded");
    report.mishap = RunReport::Mishap::kNotLoaded;
    return report;
  }
  const Duration cpu_before = thread_cpu_time();
  if (model->llama) {
    run_language(*model->llama, order, cores, stop, report);
  } else {
    model->run(order, stop, report);
  }
  const Duration cpu_time = thread_cpu_time() - cpu_before;
  report.took = now() - report.started;
  report.device_time = on_card ? report.took : report.device_time + cpu_time;
  // A Python model's work is done by another process, in its place.
  const Duration working = model->python ? report.device_time : cpu_time;
  // Kept only if the seat turns out to have made way.
  report.paused = on_card ? Duration::zero() : std::max(Duration::zero(), report.took - working);
  return report;
}

}  // namespace

LocalWorker::Place::Place(LocalWorker& worker, DeviceId device_id, Seat::Options options)
    : device(device_id), seat(options, [this, &worker](RunReport report, bool lowly) {
        if (!lowly) {
          report.paused = {};
          worker.report_(std::move(report));
          return;
        }
        finished = std::move(report);
        next_finished = worker.finished_;
        while (!worker.finished_.compare_exchange_weak(next_finished, this)) {
        }
        sem_post(&worker.some_finished_);
      }) {}

LocalWorker::LocalWorker(std::vector<device::Device> devices, config::GraphCache cache,
                         Reporter report)
    : devices_(std::move(devices)),
      report_(std::move(report)),
      store_(devices_, std::move(cache), report_) {
  sem_init(&some_finished_, 0, 0);
  for (uint32_t id = 0; id < devices_.size(); ++id) {
    for (const device::Device::Lane lane : devices_[id].lanes) {
      cores_.push_back(lane.core);
      for (uint32_t seat = 0; seat < pool::kSeats; ++seat) {
        // A card's threads only feed it, and the card is what is shared.
        const bool idle = seat >= pool::kOnlineSeats && !devices_[id].cuda_index;
        places_.emplace_back(*this, DeviceId{id}, Seat::Options{lane.core, idle});
      }
    }
  }
  relay_ = std::thread([this] { relay(); });
}

LocalWorker::~LocalWorker() {
  stop();
  sem_destroy(&some_finished_);
}

void LocalWorker::send(Order order) {
  std::visit([this](auto& alternative) { carry_out(std::move(alternative)); }, order);
}

void LocalWorker::carry_out(RunOrder order) {
  std::unique_lock lock(mutex_);
  Place& place = *place_of(order.lane, order.seat, order.run);
  if (stopping_.stop_requested()) return;
  std::shared_ptr<const LoadedModel> model = store_.find(order.model, place.device);
  const bool on_card = devices_[index_of(place.device)].cuda_index.has_value();
  std::vector<std::optional<int>> cores;
  if (order.script) cores.push_back(cores_[index_of(order.lane)]);
  for (const LaneId lane : order.more_lanes) cores.push_back(cores_[index_of(lane)]);
  place.seat.prepare([order = std::move(order), model = std::move(model), on_card,
                      cores = std::move(cores), stop = place.current.stop.get_token()] {
    return run(order, model.get(), on_card, cores, stop);
  });
  if (place.current.overtakers > 0) place.seat.yield_to(place.current.overtakers);
  lock.unlock();
  place.seat.start();
}

void LocalWorker::carry_out(YieldOrder order) {
  const std::scoped_lock lock(mutex_);
  Place* place = place_of(order.lane, order.seat, order.run);
  if (place == nullptr || devices_[index_of(place->device)].cuda_index) return;
  place->current.overtakers = std::max(place->current.overtakers, order.overtakers);
  place->seat.yield_to(place->current.overtakers);
}

void LocalWorker::carry_out(CancelOrder order) {
  const std::scoped_lock lock(mutex_);
  if (Place* place = place_of(order.lane, order.seat, order.run))
    place->current.stop.request_stop();
}

LocalWorker::Place* LocalWorker::place_of(LaneId lane, uint32_t seat, RunId run) {
  Place& place = places_[index_of(lane) * pool::kSeats + seat];
  if (run > place.current.run) place.current = {run};
  return run == place.current.run ? &place : nullptr;
}

void LocalWorker::relay() {
  pthread_setname_np(pthread_self(), "relay");
  while (!stopping_.stop_requested()) {
    if (sem_wait(&some_finished_) != 0) continue;
    for (Place* next = finished_.exchange(nullptr); next != nullptr;) {
      // Once it is reported, the seat may finish another run.
      Place& place = *std::exchange(next, next->next_finished);
      // An order to yield that is under way must not reach the seat's next thread.
      mutex_.lock();
      mutex_.unlock();
      place.seat.renew();
      report_(std::move(place.finished));
    }
  }
}

void LocalWorker::stop() {
  stopping_.request_stop();
  {
    const std::scoped_lock lock(mutex_);
    for (Place& place : places_) place.current.stop.request_stop();
  }
  store_.stop();
  sem_post(&some_finished_);
  if (relay_.joinable()) relay_.join();
  for (Place& place : places_) place.seat.close();
}

}  // namespace rateio::engine
