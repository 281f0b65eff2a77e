#pragma once

#include <memory>
#include <vector>

#include "base/ids.h"
#include "telemetry/upstream_metrics.h"

namespace rateio::usage {
struct Tariff;
}  // namespace rateio::usage

namespace rateio::engine {

class Catalog;
class Engine;
struct Forward;

// Carries out what pool/gateway decides. All of its sockets belong to one thread, which starts with
// the first config that has an upstream model. Safe from any thread.
class Forwarder {
 public:
  explicit Forwarder(Engine& engine);
  ~Forwarder();

  // Under the engine's lock, before any request has one of the catalog's new ids.
  void follow(const std::shared_ptr<const Catalog>& catalog);
  // Some config has had an upstream model.
  bool is_used() const;

  // Its relay will get exactly one finish(). The id is not one of the engine's.
  RequestId submit(Forward forward);
  // Harmless once the request has its answer.
  void cancel(RequestId request);

  // Of every URL that a request may have been charged for. The list only grows.
  std::vector<usage::Tariff> tariffs() const;
  // As of a moment ago.
  std::vector<telemetry::UpstreamMetrics::Server> servers() const;

  // As the engine's.
  void drain();
  void stop();

 private:
  class Loop;
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace rateio::engine
