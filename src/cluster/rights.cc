#include "cluster/rights.h"

#include <algorithm>

namespace rateio::cluster {

std::string_view to_string(Cause cause) {
  if (cause == Cause::kReclaim) return "reclaim";
  return cause == Cause::kClass ? "class" : "priority";
}

Rights::Rights(Ledger& ledger, const Attempt& attempt)
    : ledger_(ledger),
      tenant_(attempt.tenant()),
      precedence_(precedence_of(attempt.job->first())),
      under_(attempt.under),
      needs_cards_(attempt.needs_cards()) {}

std::optional<Cause> Rights::cause_for(TenantId tenant, Precedence precedence) const {
  if (tenant == tenant_) {
    return precedence > precedence_ ? std::optional(Cause::kPriority) : std::nullopt;
  }
  if (under_ && !ledger_.tenants().is_in(tenant, *under_)) return Cause::kReclaim;
  // Priorities are each tenant's own, so they give no right over another.
  return precedence.first > precedence_.first ? std::optional(Cause::kClass) : std::nullopt;
}

std::optional<Rights::Reach> Rights::reach(TenantId tenant) const {
  const auto& running = ledger_.running(tenant);
  const auto cause = running.empty() ? std::nullopt : cause_for(tenant, running.rbegin()->first);
  if (!cause) return std::nullopt;
  Reach reach{.cause = *cause, .online_since = kNever};
  if (cause == Cause::kPriority) reach.after = precedence_;
  if (cause == Cause::kClass) reach.after = {precedence_.first, INT64_MAX};
  reach.has_cards = std::ranges::all_of(
      ledger_.tenants().path_apart(tenant, tenant_),
      [&](TenantId id) { return ledger_.planned_use().borrowed(id) > Amount(); });
  if (reach.has_cards && reach.after < Precedence(Class::kOnline, INT64_MAX)) {
    reach.online_since = ledger_.protected_until(tenant);
  }
  return reach;
}

bool Rights::is_all_borrowed(const Job& victim, std::span<const TenantId> by) const {
  return std::ranges::all_of(by, [&](TenantId tenant) {
    Amount left = ledger_.planned_use().borrowed(tenant);
    Trial trial(ledger_);
    for (const Entry* member : victim.members) {
      if (member->state != State::kRunning) continue;
      const Placement& placement = member->placement;
      trial.charge(tenant, ledger_.model_of(placement), -placement.charge());
      left += -placement.charge();
    }
    return ledger_.planned_use().borrowed(tenant) == left;
  });
}

std::optional<Cause> Rights::over(const Job& victim) const {
  const Pod& pod = victim.first();
  const std::optional<Cause> cause = cause_for(pod.tenant, precedence_of(pod));
  if (!cause) return std::nullopt;
  // What a tenant has from an idle sibling is not an outsider's to take.
  const auto apart = ledger_.tenants().path_apart(pod.tenant, tenant_);
  bool has_cards = false;
  bool borrows = false;
  for (const Entry* member : victim.members) {
    if (member->state == State::kPromised) return std::nullopt;
    if (member->state != State::kRunning || member->placement.seats.empty()) continue;
    has_cards = true;
    borrows = borrows || std::ranges::all_of(apart, [&](TenantId tenant) {
                return ledger_.planned_use().borrows(tenant, ledger_.model_of(member->placement));
              });
  }
  if (has_cards && !borrows) return std::nullopt;
  // A tenant that is left below its guarantee would reclaim, and the evictions would go in a
  // circle.
  if (cause == Cause::kClass && !is_all_borrowed(victim, apart)) return std::nullopt;
  if (!needs_cards_ && precedence_.first != Class::kOnline &&
      !is_all_borrowed(victim, ledger_.tenants().path(pod.tenant))) {
    return std::nullopt;
  }
  const bool is_protected = std::ranges::any_of(victim.members, [&](const Entry* member) {
    // A launcher with no cards does not shield a gang that borrows.
    return member->state == State::kRunning && member->placement.seats.empty() != has_cards &&
           ledger_.is_protected(*member);
  });
  return is_protected ? std::nullopt : cause;
}

}  // namespace rateio::cluster
