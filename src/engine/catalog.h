#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>

#include "base/ids.h"
#include "engine/edition.h"
#include "engine/served_model.h"

namespace rateio::engine {

// How the requests that name no version are parted, where a model has a canary.
struct Split {
  enum class Winner : uint8_t { kNone, kStable, kCanary };

  // The parts that the canary answers, and that it gets a copy of. Until there is a winner.
  double canary = 0;
  double shadow = 0;
  Winner winner = Winner::kNone;
};

// A config snapshot made quick to ask: whose key is this, which models may they see, and what is
// known of those. What is known outlives a reload, and every snapshot sees the latest. Safe from
// any thread.
class Catalog {
 public:
  struct Route {
    ModelId model{};
    std::optional<ModelId> shadow;
  };

  // `edition` has every id of the catalog `before` it.
  explicit Catalog(std::shared_ptr<const Edition> edition, const Catalog* before = nullptr);

  const Edition& edition() const { return *edition_; }
  const config::Config& config() const { return edition_->config; }
  const config::Model& model(ModelId id) const { return config().models[index_of(id)]; }
  const config::Tenant& tenant(TenantId id) const { return config().tenants[index_of(id)]; }

  // `key` is absent where the request carries none.
  Result<TenantId> authenticate(std::optional<std::string_view> key) const;
  // Not one that a reload has removed.
  std::optional<TenantId> find_tenant(std::string_view name) const;

  // Refuses a tenant that is barred, or has left too many replies unread.
  Result<> check_admission(TenantId tenant) const;
  // Until it is called again with none, the tenant's new requests get this refusal.
  void bar(TenantId tenant, std::optional<Error> refusal) const;
  std::shared_ptr<std::atomic<uint64_t>> unread_bytes(TenantId tenant) const;

  // An empty `version` means the highest, or beside a canary that has not won, the stable one.
  // Another tenant's model is as unknown as one that is absent.
  Result<ModelId> find(TenantId tenant, std::string_view name, std::string_view version) const;
  // The same for an inference, of which a canary gets its part at random.
  Result<Route> route(TenantId tenant, std::string_view name, std::string_view version) const;
  // As find(), for a flow's call: the entry may be a part.
  Result<ModelId> find_part(TenantId tenant, std::string_view name,
                            std::optional<int64_t> version) const;
  // Where one inference goes that names no version, given what either has found for it.
  Route split(TenantId tenant, ModelId id) const;

  // Harmless for a model with no canary. A reload that keeps the canary keeps its split.
  void set_split(std::string_view name, Split split) const;
  // It is retired or has lost its rollout, and so is loaded only while a request needs it.
  bool is_dormant(ModelId id) const;

  // The tenant's versions of one model, lowest first; or with no name, of every model.
  std::vector<ModelId> versions(TenantId tenant, std::string_view name) const;

  // As of its last load. Null until it has been loaded once.
  std::shared_ptr<const ServedModel> description(ModelId id) const {
    return known_[index_of(id)]->description.load();
  }
  void publish(ModelId id, ServedModel served) const;

  // Why its last load failed, if it did and no device holds it. An ensemble fails with a step.
  std::optional<Error> failure(ModelId id) const;
  void set_failure(ModelId id, std::optional<std::string> reason) const;

  // Fails after a failure, and while start-up is loading the model. One that is merely not in
  // memory is ready: a request loads it.
  Result<> check_ready(ModelId id) const;
  void end_start_up() const { *is_starting_ = false; }

 private:
  struct Known {
    std::atomic<std::shared_ptr<const ServedModel>> description;
    std::atomic<std::shared_ptr<const std::string>> failure;
  };
  struct Account {
    std::atomic<uint64_t> unread_bytes;
    // Cheaper to read than `refusal`.
    std::atomic<bool> is_barred;
    std::atomic<std::shared_ptr<const Error>> refusal;
  };
  struct Trial {
    int64_t stable = 0;
    int64_t canary = 0;
    std::atomic<double> canary_part;
    std::atomic<double> shadow_part;
    std::atomic<Split::Winner> winner;
  };
  struct Named {
    // The live entries, by version.
    std::vector<ModelId> ids;
    std::shared_ptr<Trial> trial;
  };

  void index_models(const Catalog* before);
  std::optional<Error> check_ensemble(ModelId id, bool must_be_ready) const;
  const Trial* trial_of(std::string_view name) const;
  bool may_call(TenantId tenant, ModelId id) const {
    return visible_[index_of(id)][index_of(tenant)];
  }
  bool may_see(TenantId tenant, ModelId id) const {
    return may_call(tenant, id) && !model(id).is_part;
  }
  std::optional<ModelId> entry_of(TenantId tenant, const Named& named, int64_t version) const;

  const std::shared_ptr<const Edition> edition_;
  std::vector<std::shared_ptr<Known>> known_;
  std::vector<std::shared_ptr<Account>> accounts_;
  std::vector<std::vector<bool>> visible_;  // By model, then by tenant.
  std::map<std::string, Named, std::less<>> by_name_;
  std::map<std::string_view, TenantId> tenant_ids_;
  // By the first bytes of the key's digest.
  std::unordered_multimap<uint64_t, std::pair<Sha256, TenantId>> keys_;
  std::optional<TenantId> anonymous_;
  std::shared_ptr<std::atomic<bool>> is_starting_ = std::make_shared<std::atomic<bool>>(true);
};

// Only its steps are loaded. One with a problem fails to load, as any other model does.
inline bool is_sound_ensemble(const config::Model& model) {
  return model.ensemble && !model.problem;
}

// `model "embed"`, with its version unless that is 1.
std::string describe(const config::Model& model);

}  // namespace rateio::engine
