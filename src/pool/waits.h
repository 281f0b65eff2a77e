#pragma once

#include <map>
#include <tuple>

#include "pool/actions.h"
#include "pool/demand.h"
#include "pool/spare_node.h"
#include "pool/waiting.h"

namespace rateio::pool {

// What a step has waited for, other than its own tenant's runs.
struct Delays {
  Duration behind_others{};
  Duration loading{};

  void add(const Delays& more, int sign) {
    behind_others += sign * more.behind_others;
    loading += sign * more.loading;
  }
};

inline std::tuple<TenantId, ModelId, Class> key_of(const Waiting& waiting) {
  return {waiting.tenant, waiting.step.model, waiting.work_class};
}

// Who is waiting, and how long each tenant has been kept waiting by each.
class Waits {
 public:
  // Steps that wait for the same devices, on the same terms.
  struct Group {
    Waiting sample;
    Time attributed_until;
    uint32_t steps = 0;
    // Since the group was last empty.
    Delays delays;
    // In a crowd: who was in its way when it was last sampled. Steps that come or go blame it.
    std::optional<TenantId> holder;
  };
  using Key = std::tuple<TenantId, ModelId, Class>;
  using Groups = std::map<Key, Group>;

  // Between them, these add the step's delays to `delays`.
  Group& begin(const Waiting& waiting, Delays& delays, Time now);
  void end(const Waiting& waiting, Delays& delays, Time now);

  Groups& groups() { return groups_; }

  // There are too many groups to go through at each event, so they are sampled.
  bool is_crowded() const { return groups_.size() > kFewGroups; }
  // How many samples `elapsed` is worth: about one for each step that begins to wait, which is once
  // in an average wait, and so costs each request the same in any crowd.
  size_t samples_due(Duration elapsed, Time now);
  // Each in turn. Requires that there is one.
  Group& next_to_sample();
  void set_holder(Group& group, std::optional<TenantId> holder, Time now);

  void add(TenantId tenant, TenantId holder, Duration time);
  // Hands over what has been added.
  void tell(std::vector<Action>& actions);

 private:
  static constexpr size_t kFewGroups = 16;

  void blame_holder(Group& group, Time now);

  Groups groups_;
  SpareNode<Groups> spare_;
  std::vector<Waited> untold_;

  // With each counted as a second of work, its lanes are steps a second.
  Demand beginnings_;
  double samples_owed_ = 0;
  Key last_sampled_;
};

}  // namespace rateio::pool
