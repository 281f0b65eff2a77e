#include "kube/scheduler/lease.h"

#include <algorithm>

namespace rateio::kube {

void Leadership::read(Field lease, Time asked) {
  const Field spec = lease["spec"];
  const std::string holder = spec["holderIdentity"].string();
  const std::string term =
      holder.starts_with(prefix_) ? holder + "/" + spec["acquireTime"].string() : std::string();
  if (std::exchange(term_, term) != term) until_ = {};
  const bool is_renewed =
      std::exchange(renewed_, spec["renewTime"].string()) != spec["renewTime"].text();
  if (is_renewed && last_asked_) {
    // Another may take over once all of it has passed. A tenth is for clocks that run unevenly.
    const std::chrono::seconds length(
        std::clamp<int64_t>(spec["leaseDurationSeconds"].integer().value_or(0), 0, 3600));
    until_ = *last_asked_ + scaled(length, 0.9);
  }
  last_asked_ = asked;
}

}  // namespace rateio::kube
