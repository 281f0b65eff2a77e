#include "engine/tracked_rollout.h"

#include <algorithm>

#include "engine/rollout_signs.h"

namespace rateio::engine {
namespace {

using enum pool::RolloutProgress::Phase;

// A load also fails when the server stops, which is no fault of the canary's.
constexpr Duration kLongestFailure = std::chrono::seconds(1);

std::shared_ptr<const ServedModel> description_of(const Catalog& catalog,
                                                  const std::vector<ModelId>& ids) {
  for (const ModelId id : ids) {
    if (auto description = catalog.description(id)) return description;
  }
  return nullptr;
}

// Why it fails for some tenant whom the other version can serve.
std::optional<Error> failure_of(const Catalog& catalog, const std::vector<ModelId>& own,
                                const std::vector<ModelId>& other) {
  for (const ModelId id : own) {
    std::optional<Error> failure = catalog.failure(id);
    const auto fails_too = [&](ModelId twin) {
      return catalog.model(twin).tenants == catalog.model(id).tenants && catalog.failure(twin);
    };
    if (failure && std::ranges::none_of(other, fails_too)) return failure;
  }
  return std::nullopt;
}

std::string_view state_of(const pool::Rollout& rollout) {
  switch (rollout.progress().phase) {
    case kPromoted:
      return "promoted";
    case kRolledBack:
      return "rolled_back";
    case kWaiting:
      return "waiting";
    case kTrying:
      break;
  }
  return rollout.step().is_shadow ? "shadowing" : "running";
}

}  // namespace

bool TrackedRollout::vet(const Catalog& catalog, Time now) {
  if (rollout.progress().has_ended()) return false;
  rollout.set_fit(false);
  if (failure_of(catalog, entries.canary, entries.stable)) {
    // Its server may take minutes to start, and until then it gets no traffic.
    if (catalog.model(entries.canary.front()).upstream) return false;
    if (!failing_since) failing_since = now;
    if (now - *failing_since < kLongestFailure) return false;
    // The cause may name a path or a tenant, and tenants see the reason.
    rollout.roll_back("it cannot be loaded; the server's log says why");
    return true;
  }
  failing_since.reset();
  const auto stable = description_of(catalog, entries.stable);
  const auto canary = description_of(catalog, entries.canary);
  if (!stable || !canary) return false;
  // An upstream's tensors are not known here, so only its answers can tell.
  const bool is_known = !catalog.model(entries.stable.front()).upstream &&
                        !catalog.model(entries.canary.front()).upstream;
  if (std::optional<std::string> mismatch =
          is_known ? find_mismatch(stable->signature, canary->signature) : std::nullopt) {
    rollout.roll_back(*std::move(mismatch));
    return true;
  }
  rollout.set_fit(true);
  return false;
}

Result<> TrackedRollout::obey(Rollouts::Command command, const Catalog& catalog) {
  if (command == Rollouts::Command::kRestart) {
    // Or its last load's failure would end it again before another was tried.
    for (const ModelId id : entries.canary) catalog.set_failure(id, catalog.model(id).problem);
    failing_since.reset();
    rollout.restart();
    rollout.set_fit(false);
    return {};
  }
  const bool promotes = command == Rollouts::Command::kPromote;
  if (rollout.progress().phase == (promotes ? kPromoted : kRolledBack)) return {};
  if (const auto failure = promotes ? failure_of(catalog, entries.canary, entries.stable)
                                    : failure_of(catalog, entries.stable, entries.canary)) {
    return fail(Code::kInvalid, "its clients' requests would fail, since {}", failure->message);
  }
  if (promotes) {
    rollout.promote("an operator promoted it");
  } else {
    rollout.roll_back("an operator rolled it back");
  }
  return {};
}

Split TrackedRollout::split() const {
  if (rollout.progress().phase == kPromoted) return {.winner = Split::Winner::kCanary};
  if (rollout.progress().phase == kRolledBack) return {.winner = Split::Winner::kStable};
  if (rollout.is_paused()) return {};
  const pool::RolloutStep step = rollout.step();
  return step.is_shadow ? Split{.shadow = step.part} : Split{.canary = step.part};
}

RolloutRecord TrackedRollout::record() const {
  RolloutRecord made = key;
  made.progress = rollout.progress();
  return made;
}

RolloutStatus TrackedRollout::status(Time now) const {
  const pool::VersionTest& evidence = rollout.evidence();
  const auto version = [&](int64_t number, bool is_canary) {
    return RolloutStatus::Version{
        number, evidence.tally(is_canary).requests, evidence.tally(is_canary).errors,
        evidence.latency(is_canary, 0.5), evidence.latency(is_canary, 0.95)};
  };
  const pool::RolloutProgress& progress = rollout.progress();
  const double final_part = progress.phase == kPromoted ? 1 : 0;
  return {.model = name,
          .state = std::string(state_of(rollout)),
          .step = progress.step + 1,
          .steps = static_cast<uint32_t>(rollout.terms().steps.size()),
          .part = progress.has_ended() ? final_part : rollout.step().part,
          .stable = version(key.stable, false),
          .canary = version(key.canary, true),
          .reason = rollout.reason(now)};
}

}  // namespace rateio::engine
