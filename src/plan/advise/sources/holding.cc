#include "plan/advise/sources/holding.h"

#include <algorithm>
#include <map>
#include <span>

namespace rateio::plan::advise::sources {
namespace {

using Kind = Allocation::Kind;

// How a card or instance was held in one step.
enum class Crowd : uint8_t { kAlone, kEachItsOwn, kEachTheTotal };

// What is known of `over` replaces that of `base`, which grows to span both.
void overlay(Track& base, const Track& over) {
  if (base.samples.empty()) base.first = over.first;
  if (over.first < base.first) {
    base.samples.insert(base.samples.begin(), base.first - over.first, Sample());
    base.first = over.first;
  }
  base.samples.resize(std::max(base.end(), over.end()) - base.first);
  for (uint32_t step = over.first; step < over.end(); ++step) {
    const Sample& given = over.samples[step - over.first];
    Sample& kept = base.samples[step - base.first];
    if (given.has_compute()) kept = {given.compute, given.compute_peak, kept.memory_mib};
    if (given.has_memory()) kept.memory_mib = given.memory_mib;
  }
}

// False if nothing is left.
bool trim_missing(Track& track) {
  std::vector<Sample>& samples = track.samples;
  while (!samples.empty() && samples.back().is_missing()) samples.pop_back();
  const auto known = std::ranges::find_if_not(samples, &Sample::is_missing);
  track.first += static_cast<uint32_t>(known - samples.begin());
  samples.erase(samples.begin(), known);
  samples.shrink_to_fit();
  return !samples.empty();
}

bool is_same_total(const Sample& a, const Sample& b) {
  return a.has_memory() && b.has_memory() ? a.memory_mib == b.memory_mib : a.compute == b.compute;
}

std::vector<Crowd> find_crowds(std::span<Track* const> pods, uint32_t steps,
                               std::chrono::seconds step) {
  // A query goes on showing a series for this long after its last sample, unless marked stale.
  constexpr std::chrono::minutes kLookback{5};
  std::vector<Crowd> crowds(steps);
  std::vector<const Sample*> others(steps);
  for (const Track* pod : pods) {
    for (uint32_t at = pod->first; at < pod->end(); ++at) {
      const Sample& own = pod->samples[at - pod->first];
      if (own.is_missing()) continue;
      if (const Sample* other = std::exchange(others[at], &own)) {
        crowds[at] = std::max(
            crowds[at], is_same_total(own, *other) ? Crowd::kEachTheTotal : Crowd::kEachItsOwn);
      }
    }
  }
  // A short overlap is one pod taking over from another.
  for (auto run = crowds.begin(); run != crowds.end();) {
    const auto end = std::find(run, crowds.end(), Crowd::kAlone);
    const auto length = end - run;
    const bool is_total = 2 * std::count(run, end, Crowd::kEachTheTotal) > length;
    const bool lasts =
        std::cmp_equal(length, steps) || (length > 2 && (is_total || length * step > kLookback));
    const Crowd kind = is_total ? Crowd::kEachTheTotal : Crowd::kEachItsOwn;
    std::fill(run, end, lasts ? kind : Crowd::kAlone);
    run = end == crowds.end() ? end : end + 1;
  }
  return crowds;
}

bool is_mostly(const Track& pod, const std::vector<Crowd>& crowds, bool (*fits)(Crowd)) {
  const auto own = std::span(crowds).subspan(pod.first, pod.samples.size());
  return 2 * static_cast<size_t>(std::ranges::count_if(own, fits)) > own.size();
}

void mark_as_part(Track& pod, const std::vector<Crowd>& crowds) {
  if (pod.allocation.kind == Kind::kPart ||
      !is_mostly(pod, crowds, [](Crowd crowd) { return crowd != Crowd::kAlone; })) {
    return;
  }
  pod.allocation.kind = Kind::kPart;
  pod.allocation.memory = {};
  pod.allocation.compute_milli = 0;
}

// Moves what is not a pod's own into the track that it returns.
Track take_totals(std::span<Track* const> pods, const std::vector<Crowd>& crowds) {
  Track total{.card = pods[0]->card, .use = Use::kSharedTotal, .allocation = pods[0]->allocation};
  total.samples.resize(crowds.size());
  for (Track* pod : pods) {
    const bool is_shared =
        is_mostly(*pod, crowds, [](Crowd crowd) { return crowd == Crowd::kEachTheTotal; });
    for (uint32_t at = pod->first; at < pod->end(); ++at) {
      Sample& own = pod->samples[at - pod->first];
      if (own.is_missing() || (!is_shared && crowds[at] != Crowd::kEachTheTotal)) continue;
      total.samples[at] = std::exchange(own, Sample());
    }
    if (is_shared) {
      pod->allocation.kind = Kind::kShared;
    } else {
      mark_as_part(*pod, crowds);
    }
  }
  return total;
}

bool is_same_device(const Track& a, const Track& b) {
  return a.allocation.mig_instance == b.allocation.mig_instance &&
         a.allocation.mig_profile == b.allocation.mig_profile;
}

std::vector<Track> separate_totals(std::vector<Track>& labelled, uint32_t steps,
                                   std::chrono::seconds step) {
  std::map<std::pair<std::string, std::string>, std::vector<Track*>> devices;
  for (Track& pod : labelled) {
    devices[{pod.allocation.mig_instance, pod.allocation.mig_profile}].push_back(&pod);
  }
  std::vector<Track> totals;
  for (const auto& [device, pods] : devices) {
    if (pods.size() < 2) continue;
    Track total = take_totals(pods, find_crowds(pods, steps, step));
    if (trim_missing(total)) totals.push_back(std::move(total));
  }
  return totals;
}

void mark_parts(std::vector<Track>& attributed, uint32_t steps, std::chrono::seconds step) {
  if (attributed.size() < 2) return;
  std::vector<Track*> pods;
  pods.reserve(attributed.size());
  for (Track& pod : attributed) pods.push_back(&pod);
  const std::vector<Crowd> crowds = find_crowds(pods, steps, step);
  for (Track& pod : attributed) mark_as_part(pod, crowds);
}

// The agent's figures count, and the exporter's fill their gaps.
void merge_pod(std::vector<Track>& pods, size_t labelled, Track own) {
  for (Track& known : std::span(pods).first(labelled)) {
    if (known.holder->pod != own.holder->pod || known.holder->space != own.holder->space ||
        known.holder->container != own.holder->container) {
      continue;
    }
    if (known.allocation.kind != Kind::kMig) known.allocation = own.allocation;
    overlay(known, own);
    return;
  }
  pods.push_back(std::move(own));
}

// Leaves out the steps for which another track accounts. False if that is all of them.
bool keep_unheld(Track& rest, std::span<const Track> others) {
  bool is_cut = false;
  for (const Track& other : others) {
    const bool is_of_card = rest.allocation.mig_instance.empty();
    if (!is_of_card && !other.allocation.mig_instance.empty() && !is_same_device(rest, other)) {
      continue;
    }
    if (other.allocation.kind == Kind::kShared) continue;
    const bool is_blind = std::ranges::all_of(other.samples, &Sample::is_missing);
    const uint32_t end = std::min(rest.end(), other.end());
    for (uint32_t at = std::max(rest.first, other.first); at < end; ++at) {
      if (!is_blind && other.samples[at - other.first].is_missing()) continue;
      rest.samples[at - rest.first] = {};
      is_cut = true;
    }
  }
  return !is_cut || trim_missing(rest);
}

std::vector<Track> merge_bare(std::vector<Track> bare) {
  std::vector<Track> merged;
  for (Track& track : bare) {
    const auto known = std::ranges::find_if(
        merged, [&](const Track& other) { return is_same_device(track, other); });
    if (known == merged.end()) {
      merged.push_back(std::move(track));
      continue;
    }
    overlay(*known, track);
    known->use = std::min(known->use, track.use);
  }
  // Instances come before the card, whose figures include theirs.
  std::ranges::stable_sort(
      merged, {}, [](const Track& track) { return track.allocation.mig_instance.empty(); });
  return merged;
}

}  // namespace

std::vector<Track> settle(Measured measured, uint32_t steps, std::chrono::seconds step) {
  std::vector<Track> totals = separate_totals(measured.labelled, steps, step);
  mark_parts(measured.attributed, steps, step);
  std::erase_if(totals, [&](Track& total) { return !keep_unheld(total, measured.attributed); });

  std::vector<Track> tracks = std::move(measured.labelled);
  const size_t labelled = tracks.size();
  for (Track& own : measured.attributed) merge_pod(tracks, labelled, std::move(own));
  const bool has_pods = !tracks.empty();
  std::ranges::move(totals, std::back_inserter(tracks));
  for (Track& rest : merge_bare(std::move(measured.bare))) {
    if (has_pods) rest.use = Use::kUnheld;
    if (keep_unheld(rest, tracks)) tracks.push_back(std::move(rest));
  }
  std::ranges::stable_sort(tracks, {}, &Track::first);
  return tracks;
}

}  // namespace rateio::plan::advise::sources
