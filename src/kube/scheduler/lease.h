// Whether the kube-scheduler beside us leads, from readings of its Lease. No two machines' clocks
// are compared: a reading that differs from the one before proves a renewal since that was asked
// for.
#pragma once

#include "kube/objects/field.h"

namespace rateio::kube {

class Leadership {
 public:
  // kube-scheduler calls itself HOSTNAME_UUID.
  explicit Leadership(std::string host) : prefix_(std::move(host) + "_") {}

  // `lease` is absent where there is none.
  void read(Field lease, Time asked);

  // What tells this term from all others, or nothing while we do not lead.
  std::string term(Time now) const { return now < until_ ? term_ : ""; }
  Time until() const { return until_; }

 private:
  std::string prefix_;
  std::string term_;
  std::string renewed_;
  std::optional<Time> last_asked_;
  Time until_;
};

}  // namespace rateio::kube
