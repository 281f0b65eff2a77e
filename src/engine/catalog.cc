#include "engine/catalog.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <ranges>

#include "base/text.h"
#include "config/control.h"
#include "config/ensemble_steps.h"
#include "engine/entries.h"
#include "engine/text/parts.h"

namespace rateio::engine {
namespace {

uint64_t prefix_of(const Sha256& digest) {
  return load_element<uint64_t>({reinterpret_cast<const char*>(digest.data()), digest.size()}, 0);
}

// An ensemble is never loaded: its config says all.
ServedModel describe_ensemble(const config::TritonConfig& declared) {
  ServedModel served{.signature = declared.signature};
  if (declared.max_batch_size > 0U) served.max_request_rows = declared.max_batch_size;
  return served;
}

Error why_unknown(const config::Config& config, TenantId tenant, std::string_view name) {
  if (config.control) {
    const auto found = config.control->left_out.find(name);
    if (found != config.control->left_out.end() &&
        (found->second.empty() ||
         std::ranges::contains(found->second, config.tenants[index_of(tenant)].name))) {
      return {Code::kNotFound, fmt::format("model {} is not loaded", quote(name))};
    }
  }
  return {Code::kNotFound, "unknown model " + quote(name)};
}

}  // namespace

Catalog::Catalog(std::shared_ptr<const Edition> edition, const Catalog* before)
    : edition_(std::move(edition)) {
  if (before != nullptr) {
    known_ = before->known_;
    accounts_ = before->accounts_;
    is_starting_ = before->is_starting_;
  }
  for (uint32_t id = 0; id < config().tenants.size(); ++id) {
    const config::Tenant& own = config().tenants[id];
    if (id == accounts_.size()) accounts_.push_back(std::make_shared<Account>());
    tenant_ids_.emplace(own.name, TenantId{id});
    if (own.anonymous) anonymous_ = TenantId{id};
    for (const Sha256& key : own.keys) keys_.emplace(prefix_of(key), std::pair(key, TenantId{id}));
  }
  index_models(before);
}

void Catalog::index_models(const Catalog* before) {
  visible_.resize(config().models.size());
  for (uint32_t id = 0; id < config().models.size(); ++id) {
    const config::Model& own = config().models[id];
    if (id == known_.size()) {
      known_.push_back(std::make_shared<Known>());
      set_failure(ModelId{id}, own.problem);
      if (is_sound_ensemble(own)) publish(ModelId{id}, describe_ensemble(*own.triton));
    }
    if (own.standing != config::Model::Standing::kLive) continue;
    visible_[id].assign(config().tenants.size(), own.tenants.empty());
    for (const std::string& name : own.tenants) visible_[id][index_of(tenant_ids_.at(name))] = true;
    Named& named = by_name_[own.name];
    named.ids.push_back(ModelId{id});
    if (!own.replaces || named.trial) continue;
    // Another file under the same version is another canary.
    const bool goes_on = before != nullptr && id < before->config().models.size() &&
                         before->model(ModelId{id}).standing == config::Model::Standing::kLive &&
                         before->model(ModelId{id}).replaces == own.replaces;
    named.trial = goes_on ? before->by_name_.at(own.name).trial
                          : std::make_shared<Trial>(*own.replaces, own.version);
  }
  for (auto& [name, named] : by_name_) {
    std::ranges::stable_sort(named.ids, {}, [&](ModelId id) { return model(id).version; });
  }
}

Result<TenantId> Catalog::authenticate(std::optional<std::string_view> key) const {
  if (!key || config().open) {
    if (anonymous_) return *anonymous_;
    return fail(Code::kUnauthenticated,
                "this server needs a key: send \"Authorization: Bearer KEY\"");
  }
  // Only digests are looked up and compared, so the time taken says nothing about any key's bytes.
  const Sha256 digest = sha256(*key);
  for (auto [entry, end] = keys_.equal_range(prefix_of(digest)); entry != end; ++entry) {
    if (equal_in_constant_time(entry->second.first, digest)) return entry->second.second;
  }
  return fail(Code::kUnauthenticated, "the key is not valid: send \"Authorization: Bearer KEY\"");
}

std::optional<TenantId> Catalog::find_tenant(std::string_view name) const {
  const auto found = tenant_ids_.find(name);
  if (found == tenant_ids_.end() || tenant(found->second).is_retired) return std::nullopt;
  return found->second;
}

Result<> Catalog::check_admission(TenantId tenant) const {
  const Account& account = *accounts_[index_of(tenant)];
  if (account.is_barred) {
    if (const auto refusal = account.refusal.load()) return std::unexpected(*refusal);
  }
  const Bytes limit = config().limits.queued_size;
  if (Bytes{account.unread_bytes} <= limit) return {};
  auto refusal = fail(Code::kOverloaded,
                      "this tenant's clients have left more than {} of replies unread "
                      "(limits.queued_size); read those first",
                      to_string(limit));
  refusal.error().retry_after = std::chrono::seconds(1);
  return refusal;
}

void Catalog::bar(TenantId tenant, std::optional<Error> refusal) const {
  Account& account = *accounts_[index_of(tenant)];
  account.is_barred = refusal.has_value();
  account.refusal = refusal ? std::make_shared<const Error>(*std::move(refusal)) : nullptr;
}

std::shared_ptr<std::atomic<uint64_t>> Catalog::unread_bytes(TenantId tenant) const {
  const std::shared_ptr<Account>& account = accounts_[index_of(tenant)];
  return {account, &account->unread_bytes};
}

const Catalog::Trial* Catalog::trial_of(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second.trial.get();
}

std::optional<ModelId> Catalog::entry_of(TenantId tenant, const Named& named,
                                         int64_t version) const {
  for (const ModelId id : named.ids) {
    if (model(id).version == version && may_call(tenant, id)) return id;
  }
  return std::nullopt;
}

Result<Catalog::Route> Catalog::route(TenantId tenant, std::string_view name,
                                      std::string_view version) const {
  const ModelId id = RATEIO_TRY(find(tenant, name, version));
  return version.empty() ? split(tenant, id) : Route{id};
}

Catalog::Route Catalog::split(TenantId tenant, ModelId id) const {
  const std::string& name = model(id).name;
  const Trial* trial = trial_of(name);
  if (trial == nullptr || trial->winner != Split::Winner::kNone) return Route{id};
  const std::optional<ModelId> canary =
      entry_of(tenant, by_name_.find(name)->second, trial->canary);
  thread_local std::mt19937_64 random(std::random_device{}());
  const double lot = std::uniform_real_distribution<double>()(random);
  if (lot < trial->canary_part) return Route{canary.value_or(id)};
  return Route{id, lot < trial->canary_part + trial->shadow_part ? canary : std::nullopt};
}

Result<ModelId> Catalog::find_part(TenantId tenant, std::string_view name,
                                   std::optional<int64_t> version) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end())
    return fail(Code::kUnavailable, "model {} is not loaded", quote(name));
  if (const Trial* trial = found->second.trial.get(); trial != nullptr && !version) {
    version = trial->winner == Split::Winner::kCanary ? trial->canary : trial->stable;
  }
  for (const ModelId id : found->second.ids | std::views::reverse) {
    if ((!version || model(id).version == version) && may_call(tenant, id)) return id;
  }
  return fail(Code::kUnavailable, "model {} has no version {}in service", quote(name),
              version ? std::to_string(*version) + " " : "");
}

void Catalog::set_split(std::string_view name, Split split) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end() || !found->second.trial) return;
  Trial& trial = *found->second.trial;
  trial.canary_part = split.canary;
  trial.shadow_part = split.shadow;
  trial.winner = split.winner;
}

bool Catalog::is_dormant(ModelId id) const {
  const config::Model& own = model(id);
  if (own.standing != config::Model::Standing::kLive) {
    return own.standing == config::Model::Standing::kRetired;
  }
  const Trial* trial = trial_of(own.name);
  const Split::Winner winner = trial != nullptr ? trial->winner.load() : Split::Winner::kNone;
  if (winner == Split::Winner::kNone) return false;
  return own.version == (winner == Split::Winner::kCanary ? trial->stable : trial->canary);
}

Result<ModelId> Catalog::find(TenantId tenant, std::string_view name,
                              std::string_view version) const {
  const auto found = by_name_.find(name);
  const std::span ids = found != by_name_.end() ? found->second.ids : std::span<const ModelId>();
  auto visible = ids | std::views::filter([&](ModelId id) { return may_see(tenant, id); });
  if (visible.empty()) return std::unexpected(why_unknown(config(), tenant, name));
  if (version.empty()) {
    const Trial* trial = found->second.trial.get();
    if (trial == nullptr) return visible.back();
    const int64_t chosen = trial->winner == Split::Winner::kCanary ? trial->canary : trial->stable;
    return entry_of(tenant, found->second, chosen).value_or(visible.back());
  }
  std::string served;
  for (const ModelId id : visible) {
    const std::string number = std::to_string(model(id).version);
    if (number == version) return id;
    served += (served.empty() ? "" : ", ") + number;
  }
  return fail(Code::kNotFound, "model {} has no version {} in service; it has {}", quote(name),
              quote(version), served);
}

std::vector<ModelId> Catalog::versions(TenantId tenant, std::string_view name) const {
  std::vector<ModelId> ids;
  const auto [first, last] =
      name.empty() ? std::pair(by_name_.begin(), by_name_.end()) : by_name_.equal_range(name);
  for (auto named = first; named != last; ++named) {
    for (const ModelId id : named->second.ids) {
      if (may_see(tenant, id)) ids.push_back(id);
    }
  }
  return ids;
}

void Catalog::publish(ModelId id, ServedModel served) const {
  known_[index_of(id)]->description = std::make_shared<const ServedModel>(std::move(served));
}

std::optional<Error> Catalog::failure(ModelId id) const {
  if (is_sound_ensemble(model(id))) return check_ensemble(id, false);
  const auto reason = known_[index_of(id)]->failure.load();
  if (!reason) return std::nullopt;
  return fail(Code::kUnavailable, "{} cannot be served: {}", describe(model(id)), *reason).error();
}

std::optional<Error> Catalog::check_ensemble(ModelId id, bool must_be_ready) const {
  if (model(id).standing != config::Model::Standing::kLive) return std::nullopt;
  const TenantId user = first_user(config(), model(id));
  std::shared_ptr<const ServedModel> served;
  const Result<> fits = config::check_steps(
      model(id), [&](const config::Ensemble::Step& step) -> Result<config::StepModel> {
        const ModelId found = RATEIO_TRY(find_part(user, step.model, step.version));
        if (must_be_ready) {
          RATEIO_TRY(check_ready(found));
        } else if (std::optional<Error> error = failure(found)) {
          return std::unexpected(*std::move(error));
        }
        served = description(found);
        return config::StepModel{&model(found), served ? &served->signature : nullptr};
      });
  if (fits) return std::nullopt;
  return fail(Code::kUnavailable, "{} cannot be served: {}", describe(model(id)),
              fits.error().message)
      .error();
}

void Catalog::set_failure(ModelId id, std::optional<std::string> reason) const {
  known_[index_of(id)]->failure =
      reason ? std::make_shared<const std::string>(std::move(*reason)) : nullptr;
}

Result<> Catalog::check_ready(ModelId id) const {
  const bool has_steps = is_sound_ensemble(model(id));
  if (std::optional<Error> error = has_steps ? check_ensemble(id, true) : failure(id)) {
    return std::unexpected(std::move(*error));
  }
  RATEIO_TRY(text::check_parts(*this, id));
  if (*is_starting_ && model(id).load != config::Model::Load::kOnDemand && !is_dormant(id) &&
      !description(id)) {
    return fail(Code::kUnavailable, "{} is still loading", describe(model(id)));
  }
  return {};
}

std::string describe(const config::Model& model) {
  // Only an encoder's parts have a slash, and no client knows them by that name.
  const size_t slash = model.name.find('/');
  std::string text = "model " + quote(model.name.substr(0, slash));
  if (model.version != 1) text += fmt::format(" version {}", model.version);
  if (slash == std::string::npos) return text;
  return fmt::format("the {} part of {}", model.name.substr(slash + 1), text);
}

}  // namespace rateio::engine
