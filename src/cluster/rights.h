// Whom a waiting job may evict.
#pragma once

#include "cluster/attempt.h"

namespace rateio::cluster {

enum class Cause : uint8_t {
  // The job is within a guarantee, and the victim's tenant borrows.
  kReclaim,
  // The victim is of a lower class, and its tenant borrows all its cards.
  kClass,
  // The victim is the tenant's own, of a lower class or priority. A job with no cards, unless it is
  // online, takes only what the tenant borrows.
  kPriority,
};

// "reclaim", "class" or "priority".
std::string_view to_string(Cause cause);

// It reads the plan as it stands, trials included. Minimum run times are the caller's to mind.
class Rights {
 public:
  Rights(Ledger& ledger, const Attempt& attempt);

  // A quick test that may say yes wrongly, but never no.
  bool reach_anyone() const;
  // Why this job, which has running pods, may be evicted, if it may.
  std::optional<Cause> over(const Job& victim) const;

 private:
  std::optional<Cause> cause_for(TenantId tenant, Precedence precedence) const;
  bool is_all_borrowed(const Job& victim, std::span<const TenantId> by) const;

  Ledger& ledger_;
  TenantId tenant_;
  Precedence precedence_;
  std::optional<TenantId> under_;
  bool needs_cards_;
};

}  // namespace rateio::cluster
