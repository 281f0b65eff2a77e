// One model's arrivals. Every way of sharing is tried on the same ones.
#pragma once

#include <vector>

#include "plan/sharing/workloads.h"

namespace rateio::plan::sharing {

load::Arrivals::Pattern pattern_of(double burstiness);

// A lap of arrivals at exactly the workload's rate, which repeats without end.
class Traffic {
 public:
  // `burstiness` and `count` are for a workload with no trace.
  Traffic(const Workload& workload, double burstiness, size_t count, uint64_t seed);

  // In seconds, from zero.
  double at(uint64_t index) const {
    const uint64_t laps = index / times_.size();
    return times_[index % times_.size()] + static_cast<double>(laps) * lap_;
  }
  double lap() const { return lap_; }
  size_t size() const { return times_.size(); }
  bool is_recorded() const { return is_recorded_; }

 private:
  std::vector<double> times_;
  double lap_ = 0;
  bool is_recorded_;
};

// What one replica gets from a balancer that deals the requests out in turn, by weight.
struct Stream {
  const Traffic* traffic = nullptr;
  // Of the model's requests; above 0 and up to 1.
  double share = 1;
  // So many times the stated rate.
  double load = 1;

  double at(uint64_t index) const {
    return traffic->at(static_cast<uint64_t>(static_cast<double>(index) / share)) / load;
  }
  double lap() const { return traffic->lap() / load; }
  double rate() const { return share * static_cast<double>(traffic->size()) / lap(); }
};

}  // namespace rateio::plan::sharing
