#include "engine/workers.h"

#include "engine/entries.h"
#include "engine/local_worker.h"
#include "engine/sandbox/sandbox.h"
#include "engine/sandbox/starter.h"

namespace rateio::engine {

Workers::Workers(std::vector<device::Device> devices, Factory factory,
                 std::function<void(Sandbox, Report)> report)
    : devices_(std::move(devices)), factory_(std::move(factory)), report_(std::move(report)) {
  // While this thread is one of start-up, since a Python model may first need it on any.
  sandbox::starter();
}

void Workers::follow(const std::shared_ptr<const Edition>& edition) {
  const std::vector<SandboxId> ids = sandboxes_of(edition->config);
  const std::scoped_lock lock(mutex_);
  const auto add = [&](Sandbox sandbox) {
    std::unique_ptr<Worker>& worker = workers_[sandbox];
    Worker::Reporter reporter = [this, sandbox](Report each) { report_(sandbox, std::move(each)); };
    if (worker) {
      worker->follow(edition);
    } else if (factory_) {
      worker = factory_(sandbox, std::move(reporter));
    } else if (sandbox) {
      worker = make_sandbox(edition, *sandbox, devices_, std::move(reporter));
    } else {
      worker = std::make_unique<LocalWorker>(devices_, shared_cache_of(edition->config),
                                             std::move(reporter));
    }
  };
  add(std::nullopt);
  for (const SandboxId id : ids) add(id);
}

void Workers::send(Sandbox sandbox, Order order) {
  std::shared_lock lock(mutex_);
  Worker& worker = *workers_.at(sandbox);
  lock.unlock();
  worker.send(std::move(order));
}

void Workers::stop() {
  const std::shared_lock lock(mutex_);
  for (const auto& [sandbox, worker] : workers_) worker->stop();
}

config::GraphCache cache_for(const config::Config& config, const config::Model& model) {
  const std::optional<SandboxId> host = host_of(model);
  return host ? cache_of(config, *host) : shared_cache_of(config);
}

}  // namespace rateio::engine
