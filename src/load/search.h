#pragma once

#include <optional>

namespace rateio::load {

// Finds the highest scale that passes, taking it that every lower one passes too. It starts at 1.
class Search {
 public:
  static constexpr int kMostTrials = 30;

  // Requires least <= 1 <= most. It is done when a pass and a failure are within `precision`, as a
  // part of the pass.
  Search(double least, double most, double precision)
      : least_(least), most_(most), precision_(precision) {}

  // The scale to try, or none when the search is over.
  std::optional<double> next() const;
  // Of the scale that next() gave.
  void record(bool passed);

  // False where it ended at one of its bounds.
  bool converged() const;

 private:
  double least_;
  double most_;
  double precision_;
  int trials_ = 0;
  std::optional<double> highest_pass_;
  std::optional<double> lowest_failure_;
};

}  // namespace rateio::load
