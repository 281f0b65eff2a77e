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

  // Which of a tenant's pods may be within reach. It may take in too many, but never too few.
  struct Reach {
    // Only those that are served after this; all, with none.
    std::optional<Precedence> after;
    Cause cause = Cause::kReclaim;
    bool has_cards = false;
    // Of online pods, only those that started since.
    Time online_since;

    friend auto operator<=>(const Reach&, const Reach&) = default;
    bool has(const Runner& pod) const {
      return (pod.cards == 0 || has_cards) && pod.precedence > after &&
             (pod.precedence.first != Class::kOnline ||
              (pod.cards != 0 && pod.started >= online_since));
    }
  };

  // None if the tenant has no such pod.
  std::optional<Reach> reach(TenantId tenant) const;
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
