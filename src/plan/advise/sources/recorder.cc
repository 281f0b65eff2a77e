#include "plan/advise/sources/recorder.h"

#include <algorithm>
#include <cmath>

namespace rateio::plan::advise::sources {
namespace {

// DCGM writes a blank as a number just under 2^31, or as 2^47 and more.
constexpr double kMostMib = 1 << 24;
// The figures of a container's processes may add up to more than the card.
constexpr double kMostThousandths = 10'000;

void keep_fact(Readings& readings, Measure measure, uint32_t slot, uint32_t value) {
  const auto raise = [&](uint32_t& kept) { kept = std::max(kept, value); };
  if (measure == Measure::kFree) {
    readings.least_free = std::min(readings.least_free.value_or(value), value);
  }
  if (measure == Measure::kReserved) raise(readings.reserved);
  if (measure == Measure::kTotal) raise(readings.total);
  if (measure == Measure::kUsable) raise(readings.usable);
  if (measure == Measure::kComputeLimit) raise(readings.compute_limit);
  if (measure == Measure::kMemoryLimit) {
    raise(readings.memory_limit);
    readings.limited.cover(slot);
  }
}

// Returns whether it took a new cell.
bool keep_reading(const Channel& channel, uint32_t slot, uint32_t value) {
  Readings& readings = *channel.readings;
  bool is_new = false;
  if (channel.measure == Measure::kMemory) {
    Cell& cell = readings.memory.at(slot, is_new);
    cell.total = std::max(cell.total, value);
    readings.most_used = std::max(readings.most_used, value);
    return is_new;
  }
  Cells& cells = channel.measure == Measure::kCompute ? readings.compute : readings.engine;
  Cell& cell = cells.at(slot, is_new);
  value = std::min(value, 1000U);
  cell.peak = std::max(cell.peak, static_cast<uint16_t>(value));
  if (!channel.is_peak && cell.count < UINT16_MAX) {
    cell.total += value;
    ++cell.count;
  }
  return is_new;
}

}  // namespace

Cell& Cells::at(uint32_t slot, bool& is_new) {
  if (!cells_.empty() && cells_.back().slot == slot) return cells_.back();
  if (ordered_ > 0 && slot <= cells_[ordered_ - 1].slot) {
    const auto found = std::ranges::lower_bound(
        cells_.begin(), cells_.begin() + static_cast<ptrdiff_t>(ordered_), slot, {}, &Cell::slot);
    if (found->slot == slot) return *found;
  } else if (ordered_ == cells_.size()) {
    ++ordered_;
  }
  // These are most of the program's memory, so they do not double.
  if (cells_.size() == cells_.capacity()) cells_.reserve(cells_.size() + cells_.size() / 4 + 4);
  is_new = true;
  return cells_.emplace_back(slot);
}

const std::vector<Cell>& Cells::sorted() {
  if (ordered_ < cells_.size()) std::ranges::sort(cells_, {}, &Cell::slot);
  ordered_ = cells_.size();
  return cells_;
}

Result<uint32_t> Recorder::card(const Card& seen) {
  const auto [place, is_new] = card_places.try_emplace(seen.id, cards.size());
  if (is_new) cards.push_back(seen);
  if (cards.size() > kMostCards) {
    return fail(Code::kInvalid, "there are more than the limit of {} cards", kMostCards);
  }
  Card& known = cards[place->second];
  if (known.node.empty()) known.node = seen.node;
  if (!known.index) known.index = seen.index;
  if (known.product.empty()) known.product = seen.product;
  if (known.model.empty()) known.model = seen.model;
  known.is_mig |= seen.is_mig;
  return place->second;
}

Result<Readings*> Recorder::readings(const Subject& subject) {
  Readings& found = subjects[subject];
  if (subjects.size() <= kMostSubjects) return &found;
  return fail(Code::kInvalid,
              "there are more than the limit of {} pods on cards; read a shorter period, or a part "
              "of the cluster with --match",
              kMostSubjects);
}

void Recorder::add(const Channel& channel, double seconds, double value, bool has_date) {
  if (channel.measure == Measure::kNone || cells > kMostCells) return;
  if (std::isnan(seconds) || seconds < 0 || seconds >= UINT32_MAX) {
    ++impossible;
    return;
  }
  const auto whole = static_cast<uint32_t>(seconds);
  const Moment moment{Seconds(whole)};
  if (has_date && (moment < terms.period.from || moment >= terms.period.to)) {
    ++outside;
    return;
  }
  const uint32_t slot = whole / static_cast<uint32_t>(terms.step.count());
  const bool is_fact = channel.measure > Measure::kMemory;
  if (!is_fact) {
    channel.readings->seen.cover(slot);
    (has_date ? has_dated : has_undated) = true;
  }
  if (std::isnan(value)) return;
  value *= channel.factor;
  if (value < 0 || value > (channel.measure < Measure::kMemory ? kMostThousandths : kMostMib)) {
    impossible += is_fact || channel.is_peak ? 0 : 1;
    return;
  }
  const auto rounded = static_cast<uint32_t>(std::lround(value));
  if (is_fact) {
    keep_fact(*channel.readings, channel.measure, slot, rounded);
  } else if (keep_reading(channel, slot, rounded)) {
    ++cells;
  }
}

void Recorder::warn(std::string warning) {
  if (warning.empty() || std::ranges::contains(warnings, warning)) return;
  if (warnings.size() < kMostWarnings) {
    warnings.push_back(std::move(warning));
  } else {
    ++more_warnings;
  }
}

Result<> Recorder::status() const {
  if (cells <= kMostCells) return {};
  return fail(Code::kInvalid,
              "there are more than the limit of {} samples; give a longer --step or a later --from",
              kMostCells);
}

}  // namespace rateio::plan::advise::sources
