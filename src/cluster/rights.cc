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
      under_(attempt.under) {}

std::optional<Cause> Rights::cause_for(TenantId tenant, Precedence precedence) const {
  if (tenant == tenant_) {
    return precedence > precedence_ ? std::optional(Cause::kPriority) : std::nullopt;
  }
  if (under_ && !ledger_.tenants().is_in(tenant, *under_)) return Cause::kReclaim;
  // Priorities are each tenant's own, so they give no right over another.
  return precedence.first > precedence_.first ? std::optional(Cause::kClass) : std::nullopt;
}

bool Rights::reach_anyone() const {
  for (size_t i = 0; i < ledger_.tenants().size(); ++i) {
    const auto& running = ledger_.running(static_cast<TenantId>(i));
    if (!running.empty() && cause_for(static_cast<TenantId>(i), running.rbegin()->first)) {
      return true;
    }
  }
  return false;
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
  const bool is_protected = std::ranges::any_of(victim.members, [&](const Entry* member) {
    return member->state == State::kRunning && ledger_.is_protected(*member);
  });
  return is_protected ? std::nullopt : cause;
}

}  // namespace rateio::cluster
