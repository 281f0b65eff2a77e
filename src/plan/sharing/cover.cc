#include "plan/sharing/cover.h"

#include <interfaces/highs_c_api.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>

namespace rateio::plan::sharing {
namespace {

// Three thirds are a whole.
constexpr double kCovered = 1 - 1e-12;

uint32_t parts_for(double share) { return static_cast<uint32_t>(std::ceil(kCovered / share)); }

uint32_t slots_of(const Layout& layout, size_t size) {
  return std::ranges::count(layout, size, &Slot::size);
}

// The least width that serves the model. With fractions of parts allowed, a solver's bound would
// be short of that for every model, and it would search for long to prove what it had found.
uint32_t least_width(const Cover& cover, std::span<const Cover::Use> uses) {
  std::vector<double> served{0};
  while (served.back() < kCovered - 1e-9) {
    double most = served.back();
    for (const Cover::Use& use : uses) {
      const uint32_t width = cover.widths[use.size];
      if (width <= served.size()) most = std::max(most, served[served.size() - width] + use.share);
    }
    served.push_back(most);
  }
  return served.size() - 1;
}

// Sparse rows, each of which must come to at least its bound.
struct Constraints {
  std::vector<HighsInt> starts;
  std::vector<HighsInt> columns;
  std::vector<double> values;
  std::vector<double> bounds;

  void begin(double bound) {
    starts.push_back(static_cast<HighsInt>(columns.size()));
    bounds.push_back(bound);
  }
  void add(size_t column, double value) {
    if (value == 0) return;
    columns.push_back(static_cast<HighsInt>(column));
    values.push_back(value);
  }
};

// The columns are the uses and then the layouts.
Constraints constraints_of(const Cover& cover) {
  // So that the solver's tolerance is far less than a request.
  constexpr double kScale = 1e4;
  Constraints rows;
  for (size_t model = 0; model < cover.models; ++model) {
    std::vector<size_t> columns;
    std::vector<Cover::Use> uses;
    for (size_t i = 0; i < cover.uses.size(); ++i) {
      if (cover.uses[i].model != model) continue;
      columns.push_back(i);
      uses.push_back(cover.uses[i]);
    }
    rows.begin(kScale * kCovered);
    for (const size_t i : columns) rows.add(i, kScale * std::min(cover.uses[i].share, 1.0));
    rows.begin(least_width(cover, uses));
    for (const size_t i : columns) rows.add(i, cover.widths[cover.uses[i].size]);
  }
  for (size_t size = 0; size < cover.widths.size(); ++size) {
    rows.begin(0);
    for (size_t i = 0; i < cover.uses.size(); ++i) rows.add(i, cover.uses[i].size == size ? -1 : 0);
    for (size_t i = 0; i < cover.layouts.size(); ++i) {
      rows.add(cover.uses.size() + i, slots_of(cover.layouts[i], size));
    }
  }
  return rows;
}

// Each model on the one size that wastes least, and each size on cards of its own.
Covering plain_covering(const Cover& cover) {
  Covering covering{.parts = std::vector<uint32_t>(cover.uses.size()),
                    .cards = std::vector<uint32_t>(cover.layouts.size()),
                    .least_cards = 1};
  std::vector<uint32_t> needed(cover.widths.size());
  for (size_t model = 0; model < cover.models; ++model) {
    const auto best = std::ranges::min_element(cover.uses, {}, [&](const Cover::Use& use) {
      return use.model == model ? std::ceil(kCovered / use.share) * cover.widths[use.size]
                                : HUGE_VAL;
    });
    needed[best->size] += covering.parts[best - cover.uses.begin()] = parts_for(best->share);
  }
  for (size_t size = 0; size < needed.size(); ++size) {
    if (needed[size] == 0) continue;
    const auto slots = [&](const Layout& layout) { return slots_of(layout, size); };
    const auto best = std::ranges::max_element(cover.layouts, {}, slots);
    covering.cards[best - cover.layouts.begin()] += (needed[size] - 1) / slots(*best) + 1;
  }
  return covering;
}

// Only cards count in the programme, so it may hand out parts that nobody needs.
void drop_spare_parts(const Cover& cover, Covering& covering) {
  std::vector<double> served(cover.models);
  for (size_t i = 0; i < cover.uses.size(); ++i) {
    served[cover.uses[i].model] += covering.parts[i] * cover.uses[i].share;
  }
  for (size_t i = cover.uses.size(); i-- > 0;) {
    const Cover::Use& use = cover.uses[i];
    for (; covering.parts[i] > 0 && served[use.model] - use.share >= 1; --covering.parts[i]) {
      served[use.model] -= use.share;
    }
  }
}

}  // namespace

Covering solve_cover(const Cover& cover, Duration time_limit) {
  Covering covering = plain_covering(cover);
  std::vector<double> values(covering.parts.begin(), covering.parts.end());
  values.insert(values.end(), covering.cards.begin(), covering.cards.end());
  std::vector<double> costs(values.size(), 1);
  std::fill_n(costs.begin(), cover.uses.size(), 0);
  const std::vector<double> lowest(values.size(), 0);
  std::vector<double> highest(values.size(),
                              std::ranges::fold_left(covering.cards, 0.0, std::plus()));
  for (size_t i = 0; i < cover.uses.size(); ++i) {
    highest[i] = std::ceil(kCovered / cover.uses[i].share);
  }
  const std::vector<HighsInt> kinds(values.size(), kHighsVarTypeInteger);
  const Constraints rows = constraints_of(cover);

  const std::unique_ptr<void, void (*)(void*)> owner(Highs_create(), Highs_destroy);
  void* highs = owner.get();
  const std::vector<double> unbounded(rows.bounds.size(), Highs_getInfinity(highs));
  Highs_setBoolOptionValue(highs, "output_flag", 0);
  Highs_setIntOptionValue(highs, "threads", 1);
  Highs_setDoubleOptionValue(highs, "time_limit", to_seconds(time_limit));
  Highs_setDoubleOptionValue(highs, "mip_rel_gap", 0);
  Highs_setDoubleOptionValue(highs, "mip_feasibility_tolerance", 1e-8);
  const auto count = [](const auto& list) { return static_cast<HighsInt>(list.size()); };
  Highs_passMip(highs, count(values), count(rows.bounds), count(rows.values),
                kHighsMatrixFormatRowwise, kHighsObjSenseMinimize, 0, costs.data(), lowest.data(),
                highest.data(), rows.bounds.data(), unbounded.data(), rows.starts.data(),
                rows.columns.data(), rows.values.data(), kinds.data());
  Highs_setSolution(highs, values.data(), nullptr, nullptr, nullptr);
  Highs_run(highs);

  HighsInt status = kHighsSolutionStatusNone;
  Highs_getIntInfoValue(highs, "primal_solution_status", &status);
  if (status != kHighsSolutionStatusFeasible) return covering;
  Highs_getSolution(highs, values.data(), nullptr, nullptr, nullptr);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t uses = cover.uses.size();
    (i < uses ? covering.parts[i] : covering.cards[i - uses]) = std::lround(values[i]);
  }
  double bound = Highs_getObjectiveValue(highs);
  if (Highs_getModelStatus(highs) != kHighsModelStatusOptimal) {
    Highs_getDoubleInfoValue(highs, "mip_dual_bound", &bound);
  }
  covering.least_cards = static_cast<uint32_t>(std::ceil(std::max(bound, 1.0) - 1e-6));
  drop_spare_parts(cover, covering);
  return covering;
}

}  // namespace rateio::plan::sharing
