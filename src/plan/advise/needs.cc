#include "plan/advise/needs.h"

#include <algorithm>
#include <set>

#include "plan/advise/packing.h"

namespace rateio::plan::advise {
namespace {

constexpr size_t kIsolations = 4;

struct Stay {
  const Stint* stint;
  const Size* size;
};

int64_t whole_cards(int64_t milli) { return (milli + kWholeCard - 1) / kWholeCard; }

// The step with the most cards in demand, given that pods of two isolations never share one.
uint32_t fullest_step(std::span<const Stay> stays, const Model& model, size_t steps) {
  std::vector<std::array<int64_t, kIsolations>> changes(steps + 1);
  for (const auto [stint, size] : stays) {
    const int64_t charge = int64_t{charge_of(*size, model)} * stint->cards;
    changes[stint->first][index_of(size->isolation)] += charge;
    changes[stint->end][index_of(size->isolation)] -= charge;
  }
  std::array<int64_t, kIsolations> sums{};
  std::pair<int64_t, int64_t> most;
  uint32_t fullest = 0;
  for (uint32_t step = 0; step < steps; ++step) {
    std::pair<int64_t, int64_t> demand;
    for (size_t i = 0; i < kIsolations; ++i) {
      sums[i] += changes[step][i];
      demand.first += whole_cards(sums[i]);
      demand.second += sums[i];
    }
    if (demand < most) continue;
    most = demand;
    fullest = step;
  }
  return fullest;
}

// Small pods can take more cards than their sum tells, so the step with the most is packed too.
uint32_t most_crowded_step(std::span<const Stay> stays, size_t steps) {
  std::vector<int64_t> counts(steps + 1);
  for (const Stay stay : stays) {
    counts[stay.stint->first] += stay.stint->cards;
    counts[stay.stint->end] -= stay.stint->cards;
  }
  for (size_t step = 1; step < steps; ++step) counts[step] += counts[step - 1];
  return std::ranges::max_element(counts.begin(), counts.end() - 1) - counts.begin();
}

uint32_t pack_peak(std::span<const Stay> stays, const Model& model, size_t steps) {
  uint32_t cards = 0;
  std::vector<const Stint*> packed;
  // The last is when the patches are applied.
  for (const size_t step : {size_t{fullest_step(stays, model, steps)},
                            size_t{most_crowded_step(stays, steps)}, steps - 1}) {
    std::vector<const Stint*> stints;
    std::vector<Piece> pieces;
    for (const auto [stint, size] : stays) {
      if (step < stint->first || step >= stint->end) continue;
      stints.push_back(stint);
      pieces.push_back({*size, stint->cards});
    }
    if (stints == packed) continue;
    cards = std::max(cards, cards_needed(std::move(pieces), model));
    packed = std::move(stints);
  }
  return cards;
}

// What one tenant's pods take over time.
struct Demand {
  struct OfModel {
    Overlap all;
    Overlap online;
  };

  std::set<std::string> spaces;
  std::map<uint32_t, OfModel> models;
  Overlap held;
  Overlap after;
  int64_t largest_online = 0;
};

std::map<std::string, Demand> gather_demands(const Advice& advice, const Settings& settings) {
  std::map<std::string, Demand> demands;
  // A namespace in which everything is excluded is not opted in.
  std::set<std::string> spaces;
  for (const auto& [workload, verdict] :
       std::views::zip(advice.census.workloads, advice.verdicts)) {
    if (!verdict.is_excluded && is_dns_label(workload.owner.space))
      spaces.insert(workload.owner.space);
  }
  for (const auto& [space, tenant] : settings.tenants) {
    demands[tenant].spaces.insert(space);
    spaces.insert(space);
  }
  for (const auto& [workload, verdict] :
       std::views::zip(advice.census.workloads, advice.verdicts)) {
    const std::string& space = workload.owner.space;
    if (!spaces.contains(space)) continue;
    const auto named = settings.tenants.find(space);
    Demand& demand = demands[named == settings.tenants.end() ? space : named->second];
    demand.spaces.insert(space);
    for (const Stint& stint : workload.stints) {
      const Model& model = advice.census.models[stint.model];
      const int64_t charge = int64_t{charge_of(verdict.sizing.size, model)} * stint.cards;
      demand.held.add(stint.first, stint.end,
                      int64_t{charge_of(workload.held, model)} * stint.cards);
      demand.after.add(stint.first, stint.end, charge);
      demand.models[stint.model].all.add(stint.first, stint.end, charge);
      if (verdict.classed.rank != Class::kOnline) continue;
      demand.models[stint.model].online.add(stint.first, stint.end, charge);
      demand.largest_online = std::max(demand.largest_online, charge);
    }
  }
  return demands;
}

// One tenant's peaks on one model.
struct Claim {
  size_t quota = 0;
  int64_t online = 0;
  int64_t rest = 0;
};

// Tenants peak at different times, so their peaks may add up to more than there is. Online work is
// served first, and each of the two is cut in proportion.
void trim_claims(std::span<Claim> claims, int64_t room) {
  for (const auto part : {&Claim::online, &Claim::rest}) {
    int64_t asked = 0;
    for (const Claim& claim : claims) asked += claim.*part;
    if (asked > room) {
      for (Claim& claim : claims) claim.*part = claim.*part * room / asked;
    }
    room -= std::min(room, asked);
  }
}

}  // namespace

std::vector<Need> count_needs(const Advice& advice, const Settings& settings) {
  const Census& census = advice.census;
  // Only the administrator changes a card's MIG mode, so each sort of card has its own peak.
  std::vector<std::array<std::vector<Stay>, 2>> stays(census.models.size());
  // Whether each pod would at least fit where it is now.
  std::vector<bool> fits_in_place(census.models.size(), true);
  std::vector<Overlap> divided(census.models.size());
  for (const auto& [workload, verdict] : std::views::zip(census.workloads, advice.verdicts)) {
    const Size& size = verdict.sizing.size;
    const bool fits = size == workload.held || (workload.held.isolation == Isolation::kWhole &&
                                                size.isolation != Isolation::kMig);
    for (const Stint& stint : workload.stints) {
      stays[stint.model][size.isolation == Isolation::kMig ? 1 : 0].push_back({&stint, &size});
      if (!fits) fits_in_place[stint.model] = false;
      if (workload.is_divided) divided[stint.model].add(stint.first, stint.end, 1);
    }
  }
  std::vector<Need> needs;
  for (size_t i = 0; i < census.models.size(); ++i) {
    const Model& model = census.models[i];
    const size_t steps = census.held[i].size();
    Need& need = needs.emplace_back();
    need.cards = std::ranges::max(census.present[i]);
    need.held = std::ranges::max(census.held[i]);
    need.mig_after = pack_peak(stays[i][1], model, steps);
    need.after = need.mig_after + pack_peak(stays[i][0], model, steps);
    // They were packed as whole cards.
    need.mig_after += divided[i].peak();
    if (fits_in_place[i] && need.after > need.held) {
      need.after = need.held;
      need.mig_after = std::min({need.mig_after, model.mig_cards, need.held});
    }
    if (const std::optional<Money> price = settings.prices.of(model.name)) {
      need.price = static_cast<double>(price->millionths) / 1e6 * kHoursInMonth;
    }
  }
  return needs;
}

std::vector<Quota> set_quotas(const Advice& advice, const Settings& settings) {
  std::vector<Quota> quotas;
  std::vector<std::vector<Claim>> claims(advice.needs.size());
  for (auto& [tenant, demand] : gather_demands(advice, settings)) {
    for (auto& [model, own] : demand.models) {
      const int64_t online = own.online.peak();
      claims[model].push_back({quotas.size(), online, own.all.peak() - online});
    }
    Quota& quota =
        quotas.emplace_back(tenant, std::vector(demand.spaces.begin(), demand.spaces.end()));
    quota.held = demand.held.peak();
    quota.after = demand.after.peak();
    // A rolling update starts a pod before it ends one.
    quota.limit = std::max(quota.held, quota.after + demand.largest_online);
  }
  for (size_t i = 0; i < claims.size(); ++i) {
    const Model& model = advice.census.models[i];
    trim_claims(claims[i], int64_t{advice.needs[i].after} * kWholeCard);
    for (const Claim& claim : claims[i]) {
      quotas[claim.quota].guarantees[model.is_known ? model.name : ""] += claim.online + claim.rest;
    }
  }
  for (Quota& quota : quotas) {
    quota.limit = kWholeCard * whole_cards(std::max<int64_t>({quota.limit, quota.guarantee(), 1}));
  }
  return quotas;
}

}  // namespace rateio::plan::advise
