#pragma once

#include <map>
#include <memory>

#include "engine/worker.h"

namespace rateio::engine {

// The server's own worker, one for each sandboxed tenant, and one for each model that has its own.
class Workers {
 public:
  // With none, the server's own.
  using Sandbox = std::optional<SandboxId>;
  using Factory = std::function<std::unique_ptr<Worker>(Sandbox, Worker::Reporter)>;

  // `config` must outlive this. With no `factory`, the workers are real ones.
  Workers(const config::Config& config, const std::vector<device::Device>& devices,
          const Factory& factory, const std::function<void(Sandbox, Report)>& report);

  void send(Sandbox sandbox, Order order) { workers_.at(sandbox)->send(std::move(order)); }
  void stop();

 private:
  std::map<Sandbox, std::unique_ptr<Worker>> workers_;
};

// The graph cache that a model's worker uses.
config::GraphCache cache_for(const config::Config& config, const config::Model& model);

}  // namespace rateio::engine
