#pragma once

#include <array>
#include <vector>

#include "pool/waiting.h"

namespace rateio::pool {

// Learns how much memory one model's runs hold on one device, by their size. Until it has seen a
// run, it expects none. It errs low: a run that needs more is stopped and tried again, whereas one
// odd input must not make every later run wait for room.
class WorkingMemory {
 public:
  void observe(RunSize run, Bytes held);

  // Scaled from the run of the nearest size.
  Bytes expected(RunSize run) const;
  // What runs no larger than this one have needed.
  Bytes at_least(RunSize run) const;

  bool empty() const { return cells_.empty(); }

 private:
  // Runs whose rows, and whose row sizes, are within the same power of two.
  struct Cell {
    // The latest.
    RunSize run;
    std::array<double, 3> per_element{};
    size_t seen = 0;
    double median = 0;
  };

  std::vector<Cell> cells_;
};

}  // namespace rateio::pool
