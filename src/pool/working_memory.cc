#include "pool/working_memory.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "pool/settings.h"

namespace rateio::pool {
namespace {

constexpr size_t kMostCells = 64;

// In powers of two.
int distance(RunSize a, RunSize b) {
  return std::abs(std::bit_width(a.rows) - std::bit_width(b.rows)) +
         std::abs(std::bit_width(a.row_size) - std::bit_width(b.row_size));
}

double elements_of(RunSize run) {
  return std::max(1.0, static_cast<double>(run.rows) * static_cast<double>(run.row_size));
}

Bytes bytes_for(RunSize run, double per_element) {
  const double bytes = std::round(per_element * elements_of(run));
  return {static_cast<uint64_t>(std::min(bytes, static_cast<double>(kUnlimited.count)))};
}

}  // namespace

void WorkingMemory::observe(RunSize run, Bytes held) {
  auto cell =
      std::ranges::find(cells_, 0, [&](const Cell& each) { return distance(each.run, run); });
  if (cell == cells_.end()) {
    if (cells_.size() == kMostCells)
      cells_.erase(std::ranges::min_element(cells_, {}, &Cell::seen));
    cell = cells_.emplace(cells_.end());
  }
  cell->run = run;
  cell->per_element[cell->seen++ % 3] = static_cast<double>(held.count) / elements_of(run);
  // Of two values this is the lower, since the third is still zero.
  const auto [a, b, c] = cell->per_element;
  cell->median = cell->seen == 1 ? a : std::max(std::min(a, b), std::min(std::max(a, b), c));
}

Bytes WorkingMemory::expected(RunSize run) const {
  const auto nearest = std::ranges::min_element(
      cells_, {}, [&](const Cell& cell) { return distance(cell.run, run); });
  return nearest == cells_.end() ? Bytes{} : bytes_for(run, nearest->median);
}

Bytes WorkingMemory::at_least(RunSize run) const {
  Bytes most;
  for (const Cell& cell : cells_) {
    if (cell.seen < 2 || cell.run.rows > run.rows || cell.run.row_size > run.row_size) continue;
    most = std::max(most, bytes_for(cell.run, cell.median));
  }
  return std::min(most, expected(run));
}

}  // namespace rateio::pool
