#pragma once

#include <map>
#include <memory>
#include <shared_mutex>

#include "engine/edition.h"
#include "engine/worker.h"

namespace rateio::engine {

// The server's own worker, one for each sandboxed tenant, and one for each model that has its own.
class Workers {
 public:
  // With none, the server's own.
  using Sandbox = std::optional<SandboxId>;
  using Factory = std::function<std::unique_ptr<Worker>(Sandbox, Worker::Reporter)>;

  // With no `factory`, the workers are real ones.
  Workers(std::vector<device::Device> devices, Factory factory,
          std::function<void(Sandbox, Report)> report);

  // Adds the workers that it lacks. One that the config no longer needs ends when it falls idle.
  void follow(const std::shared_ptr<const Edition>& edition);
  void send(Sandbox sandbox, Order order);
  void stop();

 private:
  const std::vector<device::Device> devices_;
  const Factory factory_;
  const std::function<void(Sandbox, Report)> report_;
  // Guards the map, from which nothing is ever removed.
  std::shared_mutex mutex_;
  std::map<Sandbox, std::unique_ptr<Worker>> workers_;
};

// The graph cache that a model's worker uses.
config::GraphCache cache_for(const config::Config& config, const config::Model& model);

}  // namespace rateio::engine
