#pragma once

#include <memory>
#include <thread>

#include "config/tracing.h"
#include "telemetry/trace.h"

namespace rateio::telemetry {

// Makes spans of records and posts them over OTLP/HTTP, on a thread of its own. No call but the
// destructor waits for the network. Safe from any thread.
class TraceSender {
 public:
  explicit TraceSender(prometheus::Registry& registry);
  // Sends what is left, but gives up after two seconds.
  ~TraceSender();

  // What is still queued goes to the new collector, or with none, to the last.
  void configure(std::shared_ptr<const config::Tracing> settings);

  // Where there is no room, it is counted as dropped. Requires that a collector has been set.
  bool offer(TraceRecord record);
  void count_ignored_parent(TenantId tenant, const std::string& name);

 private:
  struct State;
  // Shared with the thread, which a collector that hangs can keep beyond this.
  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace rateio::telemetry
