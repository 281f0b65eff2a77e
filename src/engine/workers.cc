#include "engine/workers.h"

#include "engine/entries.h"
#include "engine/local_worker.h"
#include "engine/sandbox/sandbox.h"

namespace rateio::engine {

Workers::Workers(const config::Config& config, const std::vector<device::Device>& devices,
                 const Factory& factory, const std::function<void(Sandbox, Report)>& report) {
  const auto add = [&](Sandbox sandbox) {
    Worker::Reporter reporter = [report, sandbox](Report each) {
      report(sandbox, std::move(each));
    };
    if (factory) {
      workers_[sandbox] = factory(sandbox, std::move(reporter));
    } else if (sandbox) {
      workers_[sandbox] = make_sandbox(config, *sandbox, devices, std::move(reporter));
    } else {
      workers_[sandbox] =
          std::make_unique<LocalWorker>(devices, shared_cache_of(config), std::move(reporter));
    }
  };
  add(std::nullopt);
  for (const SandboxId id : sandboxes_of(config)) add(id);
}

void Workers::stop() {
  for (const auto& [sandbox, worker] : workers_) worker->stop();
}

config::GraphCache cache_for(const config::Config& config, const config::Model& model) {
  return model.sandbox ? cache_of(config, *model.sandbox) : shared_cache_of(config);
}

}  // namespace rateio::engine
