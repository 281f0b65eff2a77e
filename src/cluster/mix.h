// The kinds of pod that have been arriving, and how often.
#pragma once

#include <map>
#include <ranges>

#include "cluster/shape.h"

namespace rateio::cluster {

// It follows a workload that changes: a pod counts half as much after this many more.
inline constexpr double kMixHalfLife = 8192;
// Beyond this many, the rarest are forgotten.
inline constexpr size_t kMostMixShapes = 512;

class Mix {
 public:
  struct Part {
    Shape shape;
    // The cards that one such pod takes.
    double cards = 0;
    // Only ratios of these mean anything.
    double weight = 0;
  };

  // Pods that no card can serve, and those with no cards, say nothing of the demand for cards.
  void add(const Ask& ask, Class rank, const Shape& shape);
  // Ages what has come so far by this many pods, and forgets.
  void age(uint32_t pods);

  auto parts() const { return std::views::values(parts_); }
  // The sum of cards times weight.
  double demand() const;

 private:
  std::map<std::pair<Ask, Class>, Part> parts_;
};

}  // namespace rateio::cluster
