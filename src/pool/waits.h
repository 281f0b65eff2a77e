#pragma once

#include <map>
#include <tuple>

#include "pool/actions.h"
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
  };
  using Key = std::tuple<TenantId, ModelId, Class>;

  // Between them, these add the step's delays to `delays`.
  void begin(const Waiting& waiting, Delays& delays, Time now) {
    Group& group = groups_.try_emplace(key_of(waiting), waiting, now).first->second;
    ++group.steps;
    delays.add(group.delays, -1);
  }
  void end(const Waiting& waiting, Delays& delays) {
    const auto group = groups_.find(key_of(waiting));
    delays.add(group->second.delays, +1);
    if (--group->second.steps == 0) groups_.erase(group);
  }

  std::map<Key, Group>& groups() { return groups_; }

  void add(TenantId tenant, TenantId holder, Duration time) { untold_[{tenant, holder}] += time; }
  // Hands over what has been added.
  void tell(std::vector<Action>& actions) {
    for (const auto& [pair, time] : untold_) {
      actions.emplace_back(Waited{pair.first, pair.second, time});
    }
    untold_.clear();
  }

 private:
  std::map<Key, Group> groups_;
  std::map<std::pair<TenantId, TenantId>, Duration> untold_;
};

}  // namespace rateio::pool
