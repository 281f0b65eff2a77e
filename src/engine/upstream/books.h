#pragma once

#include <mutex>

#include "engine/engine.h"

namespace rateio::engine::upstream {

// The engine's quotas, metrics and observers, which upstream models share with local ones. It holds
// the engine's lock for as long as it lives.
class Books {
 public:
  explicit Books(Engine& engine) : engine_(engine), lock_(engine.mutex_) {}

  // To be used only while there are Books.
  static std::vector<pool::Quota>& quotas_of(Engine& engine) { return engine.pool_.quotas(); }
  pool::Quota& quota(TenantId tenant) const { return quotas_of(engine_)[index_of(tenant)]; }

  void count(const Ending& ending) const { engine_.count(ending); }

  void count(const Job& job, const telemetry::TokenCount& tokens) const {
    engine_.token_metrics_.count(job.step.model, job.tenant, tokens);
  }

  void count(const pool::Waited& waited) const {
    engine_.metrics_.add_waiting(waited.tenant, waited.holder, waited.time);
    for (Observer* observer : engine_.observers_) observer->on_waited(waited);
  }

  void count(const UpstreamCharge& charge) const {
    for (Observer* observer : engine_.observers_) observer->on_upstream_charge(charge);
  }

 private:
  Engine& engine_;
  const std::scoped_lock<std::mutex> lock_;
};

}  // namespace rateio::engine::upstream
