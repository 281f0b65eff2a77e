// What it costs to give a model up, and which to give up. Stateless but for Popularity.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/units.h"

namespace rateio::pool {

// How often a model is asked for, whether or not it is resident.
class Popularity {
 public:
  void note_request(Time now, Duration reload_time);

  // Times a second that it would have to be loaded, if it never stayed.
  double rate(Time now) const;
  // Another request should come sooner than it could be loaded again.
  bool is_hot(Time now, Duration reload_time) const;

 private:
  double count_ = 0;
  Time counted_at_;
  // The latest first.
  std::array<Time, 3> requests_{};
  size_t seen_ = 0;
};

struct Victim {
  Bytes bytes;
  // Seconds of loading that each second without it is expected to cost.
  double loss = 0;
};

// The indexes of candidates that free `needed` at little loss. Empty if all together do not.
std::vector<size_t> choose_victims(std::span<const Victim> candidates, Bytes needed);

}  // namespace rateio::pool
