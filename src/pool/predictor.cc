#include "pool/predictor.h"

#include <algorithm>
#include <bit>

namespace rateio::pool {
namespace {

// A cell that this many runs have passed by may describe a machine that has since changed.
constexpr uint64_t kStaleAfterRuns = 256;
constexpr double kLargestMargin = 2;
constexpr uint64_t kRunsBetweenFits = 16;
// Times the elements of a usual run. A flat curve says nothing of sizes far beyond those seen.
constexpr double kLargestOverhead = 32;

// Keeps the three leading bits: exact up to 8, then four buckets to each doubling. That bounds the
// table however many shapes clients send.
uint64_t bucket(uint64_t n) {
  const int dropped = std::max(0, std::bit_width(n) - 3);
  return n >> dropped << dropped;
}

}  // namespace

template <size_t N>
double Predictor::Recent<N>::quantile(double fraction) const {
  std::array<double, N> sorted = values;
  const size_t count = std::min(seen, N);
  const auto nth = sorted.begin() + static_cast<size_t>(fraction * static_cast<double>(count - 1));
  std::nth_element(sorted.begin(), nth, sorted.begin() + count);
  return *nth;
}

void Predictor::observe(uint32_t rows, uint64_t row_size, Duration took) {
  if (const Duration expected = typical(rows, row_size); expected > Duration::zero()) {
    overruns_.add(to_seconds(took) / to_seconds(expected));
    margin_ = std::clamp(overruns_.quantile(0.95), 1.0, kLargestMargin);
  }

  auto curve = std::ranges::lower_bound(curves_, bucket(row_size), {}, &Curve::row_size);
  if (curve == curves_.end() || curve->row_size != bucket(row_size)) {
    curve = curves_.insert(curve, {.row_size = bucket(row_size)});
  }
  auto cell = std::ranges::lower_bound(curve->cells, bucket(rows), {}, &Cell::rows);
  if (cell == curve->cells.end() || cell->rows != bucket(rows)) {
    cell = curve->cells.insert(cell, {.rows = bucket(rows)});
  }
  if (runs_ - cell->last_run > kStaleAfterRuns) cell->nanoseconds_per_element = {};
  cell->nanoseconds_per_element.add(static_cast<double>(took.count()) / rows /
                                    static_cast<double>(row_size));
  cell->median = cell->nanoseconds_per_element.quantile(0.5);
  cell->last_run = ++runs_;
  row_sizes_.add(static_cast<double>(row_size));
  if (curves_.size() > 1 && (runs_ < kRunsBetweenFits || runs_ % kRunsBetweenFits == 0)) {
    fit_overhead();
  }
}

// A straight line through the cells, by least squares of the relative error.
void Predictor::fit_overhead() {
  double w = 0;
  double wx = 0;
  double wy = 0;
  double wxx = 0;
  double wxy = 0;
  for (const Curve& curve : curves_) {
    for (const Cell& cell : curve.cells) {
      if (runs_ - cell.last_run > kStaleAfterRuns) continue;
      const double x = static_cast<double>(cell.rows) * static_cast<double>(curve.row_size);
      const double y = std::max(1.0, cell.median * x);
      const double weight = (is_trusted(cell) ? 3 : 1) / (y * y);
      w += weight;
      wx += weight * x;
      wy += weight * y;
      wxx += weight * x * x;
      wxy += weight * x * y;
    }
  }
  const double spread = w * wxx - wx * wx;
  if (spread <= 1e-3 * wx * wx) return;
  const double slope = (w * wxy - wx * wy) / spread;
  const double most = kLargestOverhead * wx / w;
  overhead_ = slope > 0 ? std::clamp((wy - slope * wx) / w / slope, 0.0, most) : most;
}

Duration Predictor::typical(uint32_t rows, uint64_t row_size) const {
  if (curves_.empty()) return {};
  const std::vector<Cell>& cells = nearest_curve(row_size).cells;
  const auto above = std::ranges::upper_bound(cells, bucket(rows), {}, &Cell::rows);

  // Scale from the largest batch that is no larger. An untrusted cell may only lower the figure of
  // those below it: a batch size that was slow once would otherwise never be tried again.
  auto cell = above == cells.begin() ? above : above - 1;
  double per_element = cell->median;
  while (cell != cells.begin() && !is_trusted(*cell)) {
    per_element = std::min(per_element, (--cell)->median);
  }
  double per_column = per_element * rows;
  // A card's curve is flat at first, so a larger batch can say more than a smaller one.
  if (above != cells.end() && (above == cells.begin() || (above - 1)->rows != bucket(rows))) {
    per_column = std::min(per_column, above->median * static_cast<double>(above->rows));
  }
  const double nanoseconds = per_column * static_cast<double>(row_size);
  // A day is as good as never, and sums of days do not overflow.
  return Duration(static_cast<int64_t>(std::min(nanoseconds, 86'400e9)));
}

uint64_t Predictor::usual_row_size() const {
  return static_cast<uint64_t>(row_sizes_.quantile(0.5));
}

const Predictor::Curve& Predictor::nearest_curve(uint64_t row_size) const {
  const auto above = std::ranges::upper_bound(curves_, bucket(row_size), {}, &Curve::row_size);
  if (above == curves_.begin()) return *above;
  const Curve& below = *(above - 1);
  if (above == curves_.end() || below.row_size == bucket(row_size)) return below;
  const auto size = static_cast<double>(row_size);
  const bool below_is_nearer =
      size / static_cast<double>(below.row_size) < static_cast<double>(above->row_size) / size;
  return below_is_nearer ? below : *above;
}

bool Predictor::is_trusted(const Cell& cell) const {
  return cell.nanoseconds_per_element.seen >= 3 && runs_ - cell.last_run <= kStaleAfterRuns;
}

}  // namespace rateio::pool
