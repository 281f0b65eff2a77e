#pragma once

#include <map>
#include <mutex>
#include <set>

#include "engine/observer.h"
#include "usage/meter.h"

namespace rateio::engine {

class Engine;

// Turns the engine's work, and the memory that it holds, into pages of the ledger. On the path of
// requests it only adds to a tally.
class MeterReader final : public Observer {
 public:
  explicit MeterReader(Engine& engine);

  void on_catalog(const std::shared_ptr<const Catalog>& catalog) override;
  void on_ending(const Ending& ending) override;
  void on_charge(const pool::Charge& charge) override;
  void on_upstream_charge(const UpstreamCharge& charge) override;
  void on_tokens(const Job& job, DeviceId device, const telemetry::TokenCount& count) override;

  // The pages that have changed since the last call. From one thread at a time, which does not hold
  // the engine's lock.
  std::vector<usage::Page> read();

 private:
  struct Key {
    TenantId tenant{};
    ModelId model{};
    std::optional<DeviceId> device;
    std::string_view upstream;

    auto operator<=>(const Key&) const = default;
  };

  void tally(const Key& key, const usage::Use& use);
  std::set<ModelId> names_for(ModelId model);
  usage::Item item_of(const Catalog& names, const Key& key) const;
  std::vector<usage::Item> users_of(const Catalog& names, const Occupancy::Weights& weights);
  usage::Holdings holdings_of(const Catalog& names, const Occupancy& occupancy);

  Engine& engine_;

  // For read() alone.
  usage::Meter meter_;
  Time metered_until_;
  std::map<ModelId, std::map<TenantId, Time>> last_uses_;

  // Guards all that follows.
  std::mutex mutex_;
  std::shared_ptr<const Catalog> catalog_;
  std::map<Key, usage::Use> uses_;
  std::map<ModelId, std::set<ModelId>> callers_;
};

}  // namespace rateio::engine
