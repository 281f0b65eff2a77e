#include "engine/worker.h"

#include <pthread.h>

#include "base/clock.h"
#include "device/cpu/cores.h"

namespace rateio::engine {
namespace {

// Memory can run out anywhere. That fails the work in hand rather than the server.
template <typename Work>
auto surviving_exhaustion(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return fail(Code::kInternal, "the server ran out of memory");
  }
}

}  // namespace

Worker::Worker(std::vector<device::Device> devices, std::filesystem::path hub_cache,
               std::function<void(Report)> report)
    : devices_(std::move(devices)),
      hub_cache_(std::move(hub_cache)),
      report_(std::move(report)),
      loader_([] { pthread_setname_np(pthread_self(), "loader"); },
              [this](const LoadOrder& order) { load(order); }) {
  for (uint32_t id = 0; id < devices_.size(); ++id) {
    for (const device::Device::Lane lane : devices_[id].lanes) {
      const auto prepare = [lane] {
        pthread_setname_np(pthread_self(), "lane");
        if (lane.core) device::pin_this_thread(*lane.core);
      };
      current_.emplace_back();
      lanes_.emplace_back(prepare, [this, id](const Run& next) { run(next, DeviceId{id}); });
    }
  }
}

void Worker::send(Order order) {
  if (auto* load = std::get_if<LoadOrder>(&order)) {
    loader_.send(std::move(*load));
    return;
  }
  std::unique_lock lock(mutex_);
  if (auto* run = std::get_if<RunOrder>(&order)) {
    std::stop_token stop = stop_source_for(run->lane, run->run).get_token();
    lock.unlock();
    MailboxThread<Run>& lane = lanes_[index_of(run->lane)];
    lane.send({std::move(*run), std::move(stop)});
  } else {
    const CancelOrder& cancel = std::get<CancelOrder>(order);
    stop_source_for(cancel.lane, cancel.run).request_stop();
  }
}

std::stop_source Worker::stop_source_for(LaneId lane, RunId run) {
  Current& current = current_[index_of(lane)];
  if (run > current.run) current = {run};
  return run == current.run ? current.stop : std::stop_source(std::nostopstate);
}

void Worker::stop() {
  stopping_.request_stop();
  {
    const std::scoped_lock lock(mutex_);
    for (Current& current : current_) current.stop.request_stop();
  }
  loader_.close();
  for (MailboxThread<Run>& lane : lanes_) lane.close();
}

void Worker::load(const LoadOrder& order) {
  const Time started = now();
  Result<LoadedModel> loaded = surviving_exhaustion([&] {
    return load_model(order.settings, devices_[index_of(order.device)], hub_cache_,
                      stopping_.get_token());
  });
  if (stopping_.stop_requested()) return;
  LoadReport report{order.model, order.device,
                    loaded.transform([](const LoadedModel& model) { return model.served; }),
                    now() - started};
  if (loaded) {
    const std::scoped_lock lock(mutex_);
    models_.emplace(std::pair(order.model, order.device), std::move(*loaded));
  }
  report_(std::move(report));
}

void Worker::run(const Run& run, DeviceId device) {
  std::unique_lock lock(mutex_);
  const LoadedModel& model = models_.at({run.order.model, device});
  lock.unlock();
  std::vector<const backend::Tensors*> members;
  members.reserve(run.order.inputs.size());
  for (const auto& inputs : run.order.inputs) members.push_back(inputs.get());

  RunReport report{.run = run.order.run, .device = device, .started = now()};
  const Duration cpu_before = thread_cpu_time();
  report.outputs = surviving_exhaustion([&] { return model.run(members, run.stop); });
  const Duration cpu_time = thread_cpu_time() - cpu_before;
  report.took = now() - report.started;
  report.device_time = devices_[index_of(device)].cuda_index ? report.took : cpu_time;

  report_(std::move(report));
}

}  // namespace rateio::engine
