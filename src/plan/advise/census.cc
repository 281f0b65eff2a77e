#include "plan/advise/census.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace rateio::plan::advise {
namespace {

// The driver keeps up to this much of a card for itself.
constexpr double kDriversPart = 0.03;
// A pod that is unseen for longer has gone, and for less has only missed some scrapes.
constexpr std::chrono::minutes kLongestLapse{10};

struct Run {
  uint32_t first = 0;
  uint32_t end = 0;
};

using Runs = std::vector<Run>;

// No card has more than the scheduler allows.
uint32_t mib_of(Bytes bytes) { return std::min<uint64_t>(bytes.count >> 20, 1 << 24); }

void find_models(const History& history, Census& census) {
  std::map<std::string, uint32_t> places;
  std::map<std::pair<uint32_t, std::string_view>, uint32_t> on_node;
  for (const Card& card : history.cards) {
    std::string name = card.model.empty() ? card.product : card.model;
    if (name.empty()) name = kUnnamedModel;
    const auto [place, is_new] = places.try_emplace(name, places.size());
    if (is_new) census.models.push_back({.name = name, .is_vgpu = card.is_vgpu});
    census.model_of_card.push_back(place->second);
    Model& model = census.models[place->second];
    const uint32_t mib = mib_of(card.memory);
    if (mib > 0 && (model.mib == 0 || mib < model.mib)) model.mib = mib;
    model.mig_cards += card.is_mig ? 1 : 0;
    model.node_cards = std::max(model.node_cards, ++on_node[{place->second, card.node}]);
  }
  for (Model& model : census.models) {
    const Result<cluster::CardModel> known = cluster::find_card_model(model.name);
    model.is_known = known && known->name == model.name;
    if (model.is_known) model.profiles = known->profiles;
    // Some exporters count the driver's part, and some have taken it off.
    const uint32_t listed = model.is_known ? mib_of(known->memory) : model.mib;
    model.usable_mib = std::min(model.mib, static_cast<uint32_t>(listed * (1 - kDriversPart)));
    model.node_cards = std::min(model.node_cards, cluster::kMostCardsOnNode);
  }
}

// A track with no readings at all lasts for its whole span.
Runs runs_of(const Track& track, uint32_t lapse) {
  Runs runs;
  for (uint32_t step = track.first; step < track.end(); ++step) {
    if (track.samples[step - track.first].is_missing()) continue;
    if (runs.empty() || step - runs.back().end > lapse) runs.push_back({step, step});
    runs.back().end = step + 1;
  }
  if (runs.empty()) runs.push_back({track.first, track.end()});
  return runs;
}

bool is_workload(const Track& track, const History& history) {
  if (track.use == Use::kPod) return track.allocation.kind != Allocation::Kind::kShared;
  if (track.use == Use::kSharedTotal) return true;
  const auto used = std::ranges::count_if(track.samples, [](Sample sample) {
    return (sample.has_compute() && sample.compute_peak >= kIdleBelow) ||
           (sample.has_memory() && sample.memory_mib >= kEmptyBelowMib);
  });
  // A pod's use may show on its card for a moment before its name does, and after.
  if (track.use == Use::kUnheld) return 10 * used > history.steps;
  // A card that tells nothing may well be at work.
  return used > 0 || std::ranges::all_of(track.samples, &Sample::is_missing);
}

// In the step in which one pod follows another on a card both are seen, but they are not there at
// once. So the earlier gives way.
void settle_handovers(const History& history, std::span<const uint32_t> tracks,
                      std::vector<Runs>& runs) {
  std::map<std::string_view, std::vector<Run*>> by_instance;
  for (const uint32_t track : tracks) {
    const Allocation& allocation = history.tracks[track].allocation;
    if (allocation.kind == Allocation::Kind::kPart) continue;
    if (allocation.kind == Allocation::Kind::kMig && allocation.mig_instance.empty()) continue;
    for (Run& run : runs[track]) by_instance[allocation.mig_instance].push_back(&run);
  }
  for (auto& [instance, all] : by_instance) {
    std::ranges::stable_sort(all, {},
                             [](const Run* run) { return std::pair(run->first, run->end); });
    for (size_t i = 1; i < all.size(); ++i) {
      if (all[i - 1]->end <= all[i]->end)
        all[i - 1]->end = std::min(all[i - 1]->end, all[i]->first);
    }
  }
}

// Adds one, to a list of changes, for the time that any of the runs covers.
void count_union(Runs runs, std::vector<int32_t>& changes) {
  std::ranges::sort(runs, {}, &Run::first);
  uint32_t counted = 0;
  for (const Run run : runs) {
    if (run.end <= counted) continue;
    ++changes[std::max(run.first, counted)];
    --changes[run.end];
    counted = run.end;
  }
}

// Returns the runs of each track, and none for a track that is no workload's.
std::vector<Runs> count_cards(const History& history, Census& census) {
  const auto lapse = static_cast<uint32_t>(std::max<int64_t>(2, kLongestLapse / history.step));
  std::vector<std::vector<uint32_t>> on_card(history.cards.size());
  for (uint32_t i = 0; i < history.tracks.size(); ++i) on_card[history.tracks[i].card].push_back(i);
  census.present.assign(census.models.size(), std::vector<int32_t>(history.steps + 1));
  census.held = census.present;
  std::vector<Runs> runs(history.tracks.size());
  for (size_t card = 0; card < on_card.size(); ++card) {
    Runs present;
    Runs held;
    for (const uint32_t track : on_card[card]) {
      Runs own = runs_of(history.tracks[track], lapse);
      present.insert(present.end(), own.begin(), own.end());
      if (!is_workload(history.tracks[track], history)) continue;
      held.insert(held.end(), own.begin(), own.end());
      runs[track] = std::move(own);
    }
    settle_handovers(history, on_card[card], runs);
    count_union(std::move(present), census.present[census.model_of_card[card]]);
    count_union(std::move(held), census.held[census.model_of_card[card]]);
  }
  for (auto* table : {&census.present, &census.held}) {
    for (std::vector<int32_t>& counts : *table) {
      counts.pop_back();
      std::partial_sum(counts.begin(), counts.end(), counts.begin());
    }
  }
  return runs;
}

Owner card_as_owner(const Track& track, const Card& card) {
  const bool has_place = !card.node.empty() && card.index;
  std::string name = has_place ? fmt::format("{}/{}", card.node, *card.index) : card.id;
  if (!track.allocation.mig_instance.empty()) name += "/" + track.allocation.mig_instance;
  return {.name = std::move(name), .kind = std::string(kCardKind)};
}

Size size_held(const Allocation& allocation, const Model& model) {
  Size size{.mib = mib_of(allocation.memory)};
  if (!allocation.mig_profile.empty()) {
    size.isolation = Isolation::kMig;
    size.profile = allocation.mig_profile;
    size.compute_milli = compute_of_instance(size.profile, model);
    const cluster::MigProfile* profile = model.profile(size.profile);
    if (size.mib == 0 && profile) size.mib = mib_of(profile->memory);
  } else if (allocation.kind == Allocation::Kind::kPart) {
    size.isolation = cluster::parse_isolation(allocation.isolation).value_or(Isolation::kTimeSlice);
    size.compute_milli = std::min(allocation.compute_milli, kWholeCard);
    // Rateio's agent gives an instance's size, and not its name.
    for (const cluster::MigProfile& profile : model.profiles) {
      if (size.isolation != Isolation::kMig || !size.profile.empty()) break;
      const bool has_memory = mib_of(profile.memory) >= size.mib * (1 - kDriversPart);
      if (has_memory && compute_of_instance(profile.name, model) + 10 >= size.compute_milli) {
        size.profile = profile.name;
      }
    }
  }
  if (size.isolation == Isolation::kWhole && size.mib == 0) size.mib = model.mib;
  return size;
}

// `runs` are those of one pod's tracks on one model. Returns the most cards that it had.
uint32_t add_stints(Runs runs, uint32_t model, Workload& workload) {
  std::erase_if(runs, [](Run run) { return run.first == run.end; });
  std::ranges::sort(runs, {}, &Run::first);
  uint32_t most = 1;
  for (auto run = runs.begin(); run != runs.end();) {
    Stint stint{run->first, run->end, model};
    Overlap cards;
    for (; run != runs.end() && run->first < stint.end; ++run) {
      stint.end = std::max(stint.end, run->end);
      // A pod that is made again under its name may be seen on its old card and its new in one
      // step.
      cards.add(run->first, std::max(run->first + 1, run->end - 1), 1);
    }
    stint.cards = std::min<int64_t>(cards.peak(), cluster::kMostCardsOnNode);
    most = std::max(most, stint.cards);
    workload.stints.push_back(stint);
  }
  return most;
}

void describe(const History& history, const std::vector<Runs>& runs, const Census& census,
              Workload& workload) {
  const auto pod_of = [&](const Track& track) {
    return std::pair(track.holder ? std::string_view(track.holder->pod) : std::string_view(),
                     census.model_of_card[track.card]);
  };
  std::map<std::pair<std::string_view, uint32_t>, Runs> pods;
  const Track* last = &history.tracks[workload.tracks.front()];
  for (const uint32_t index : workload.tracks) {
    const Track& track = history.tracks[index];
    Runs& own = pods[pod_of(track)];
    own.insert(own.end(), runs[index].begin(), runs[index].end());
    if (std::pair(track.end(), track.first) > std::pair(last->end(), last->first)) last = &track;
  }
  for (auto& [pod, own] : pods) {
    const uint32_t cards = add_stints(std::move(own), pod.second, workload);
    workload.has_several_cards = workload.has_several_cards || cards > 1;
    if (pod == pod_of(*last)) workload.cards = cards;
    if (!std::ranges::contains(workload.models, pod.second)) workload.models.push_back(pod.second);
  }
  Overlap replicas;
  for (const Stint& stint : workload.stints) replicas.add(stint.first, stint.end, 1);
  workload.pods = pods.size();
  workload.replicas = std::max<int64_t>(1, replicas.peak());
  workload.use = last->use;
  workload.is_divided = last->use != Use::kPod && history.cards[last->card].is_mig &&
                        last->allocation.mig_profile.empty();
  workload.end = last->end();
  workload.held = size_held(last->allocation, census.models[census.model_of_card[last->card]]);
}

}  // namespace

std::string Workload::name() const {
  return owner.space.empty() ? owner.name : owner.space + "/" + owner.name;
}

bool Workload::has_owner_of(const Workload& other) const {
  return owner.space == other.owner.space && owner.name == other.owner.name &&
         owner.kind == other.owner.kind;
}

Census take_census(const History& history) {
  Census census;
  find_models(history, census);
  const std::vector<Runs> runs = count_cards(history, census);
  std::map<std::array<std::string, 4>, Workload> found;
  for (uint32_t i = 0; i < history.tracks.size(); ++i) {
    const Track& track = history.tracks[i];
    if (runs[i].empty()) {
      census.sharers += track.use == Use::kPod ? 1 : 0;
      continue;
    }
    const Card& card = history.cards[track.card];
    const Owner owner = track.holder ? owner_of(*track.holder) : card_as_owner(track, card);
    // A card that took another's place has its name, and is another workload.
    const std::string& part = track.holder ? track.holder->container : card.id;
    Workload& workload = found[{owner.space, owner.name, owner.kind, part}];
    if (workload.tracks.empty() || !owner.is_guess) workload.owner = owner;
    if (track.holder) workload.container = part;
    workload.tracks.push_back(i);
  }
  for (auto& [key, workload] : found) {
    describe(history, runs, census, workload);
    census.workloads.push_back(std::move(workload));
  }
  return census;
}

void Overlap::add(uint32_t first, uint32_t end, int64_t weight) {
  changes_.emplace_back(first, weight);
  changes_.emplace_back(end, -weight);
}

int64_t Overlap::peak() {
  // Within a step, what ends comes first.
  std::ranges::sort(changes_);
  int64_t sum = 0;
  int64_t most = 0;
  for (const auto& [step, change] : changes_) most = std::max(most, sum += change);
  return most;
}

}  // namespace rateio::plan::advise
