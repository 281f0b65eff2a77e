#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/units.h"

namespace rateio::pool {

// Learns how long one model's runs take on one device, by rows and by the size of a row.
// Until it has seen a run, it predicts zero.
class Predictor {
 public:
  void observe(uint32_t rows, uint64_t row_size, Duration took);

  // The median.
  Duration typical(uint32_t rows, uint64_t row_size) const;

  // What about nineteen runs in twenty stay under.
  Duration promise(uint32_t rows, uint64_t row_size) const {
    return scaled(typical(rows, row_size), margin_);
  }

  // How many input elements take as long as starting a run does: what batching has to offer against
  // padding. Nothing until runs of different row sizes have been seen.
  std::optional<double> overhead() const { return overhead_; }

  // The median of recent runs, which one odd request does not move.
  uint64_t usual_row_size() const;

  uint64_t runs() const { return runs_; }

 private:
  // The last N values.
  template <size_t N>
  struct Recent {
    std::array<double, N> values{};
    size_t seen = 0;

    void add(double value) { values[seen++ % N] = value; }
    // Rounds down, so that of two values the lower counts.
    double quantile(double fraction) const;
  };

  // Runs of about the same rows and row size.
  struct Cell {
    uint64_t rows = 0;
    Recent<7> nanoseconds_per_element;
    double median = 0;
    uint64_t last_run = 0;
  };

  // Cells of about the same row size, sorted by rows. Never empty.
  struct Curve {
    uint64_t row_size = 0;
    std::vector<Cell> cells;
  };

  const Curve& nearest_curve(uint64_t row_size) const;
  bool is_trusted(const Cell& cell) const;
  void fit_overhead();

  std::vector<Curve> curves_;  // Sorted by row size.
  Recent<15> row_sizes_;
  Recent<40> overruns_;  // Observed time over predicted time.
  double margin_ = 1;
  std::optional<double> overhead_;
  uint64_t runs_ = 0;
};

}  // namespace rateio::pool
