#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>

#include "base/ids.h"
#include "config/config.h"
#include "engine/served_model.h"

namespace rateio::engine {

// A config snapshot made quick to ask: whose key is this, which models may they see, and what is
// known of those. Tenants and models have the ids of their places in the config. Safe from any
// thread.
class Catalog {
 public:
  explicit Catalog(config::Config config);

  const config::Config& config() const { return config_; }
  const config::Model& model(ModelId id) const { return config_.models[index_of(id)]; }

  // `key` is absent where the request carries none.
  Result<TenantId> authenticate(std::optional<std::string_view> key) const;

  // An empty `version` means the highest. Another tenant's model is as unknown as one that is
  // absent.
  Result<ModelId> find(TenantId tenant, std::string_view name, std::string_view version) const;

  // The tenant's versions of one model, lowest first; or with no name, of every model.
  std::vector<ModelId> versions(TenantId tenant, std::string_view name) const;

  // As of its last load. Null until it has been loaded once.
  std::shared_ptr<const ServedModel> description(ModelId id) const {
    return entries_[index_of(id)].description.load();
  }
  void publish(ModelId id, ServedModel served);

  // Why its last load failed, if it did and no device holds it.
  std::optional<Error> failure(ModelId id) const;
  void set_failure(ModelId id, std::optional<std::string> reason);

  // Fails after a failure, and while start-up is loading the model. One that is merely not in
  // memory is ready: a request loads it.
  Result<> check_ready(ModelId id) const;
  void end_start_up() { is_starting_ = false; }

 private:
  struct Entry {
    std::vector<bool> visible;  // By tenant.
    std::atomic<std::shared_ptr<const ServedModel>> description;
    std::atomic<std::shared_ptr<const std::string>> failure;
  };

  const config::Config config_;
  std::vector<Entry> entries_;
  std::map<std::string, std::vector<ModelId>, std::less<>> by_name_;
  // By the first bytes of the key's digest.
  std::unordered_multimap<uint64_t, std::pair<Sha256, TenantId>> keys_;
  std::optional<TenantId> anonymous_;
  std::atomic<bool> is_starting_ = true;
};

// `model "embed"`, with its version unless that is 1.
std::string describe(const config::Model& model);

}  // namespace rateio::engine
