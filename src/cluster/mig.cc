#include "cluster/mig.h"

#include "base/check.h"
#include "cluster/request.h"

namespace rateio::cluster {

MigRules::MigRules(std::span<const MigProfile> profiles)
    : profiles_(profiles), best_starts_(profiles.size()) {
  RATEIO_CHECK(!profiles.empty() && (size_t{1} << memory_slices()) <= kSliceSets);
  std::vector<std::vector<uint32_t>> left(kSliceSets);
  for (size_t taken = 0; taken < kSliceSets; ++taken) left[taken] = places_left(taken);
  for (size_t profile = 0; profile < profiles.size(); ++profile) {
    for (size_t taken = 0; taken < kSliceSets; ++taken) {
      const auto left_by = [&](uint8_t start) -> const std::vector<uint32_t>& {
        return left[taken | slices_of(profile, start)];
      };
      std::optional<uint8_t>& best = best_starts_[profile][taken];
      for (uint32_t start = 0; start < memory_slices(); ++start) {
        if (allows(taken, profile, start) && (!best || left_by(start) > left_by(*best))) {
          best = start;
        }
      }
    }
  }
}

std::vector<uint32_t> MigRules::places_left(Slices taken) const {
  std::vector<uint32_t> places(profiles_.size());
  for (size_t profile = 0; profile < profiles_.size(); ++profile) {
    for (uint32_t start = 0; start < memory_slices(); ++start) {
      places[profiles_.size() - 1 - profile] += allows(taken, profile, start) ? 1 : 0;
    }
  }
  return places;
}

std::optional<uint8_t> MigRules::smallest_with(uint32_t mib, uint32_t compute_milli) const {
  for (size_t i = 0; i < profiles_.size(); ++i) {
    // Rounded up, so that 143 thousandths are a seventh.
    const uint32_t compute =
        (profiles_[i].compute_slices * kWholeCard + compute_slices() - 1) / compute_slices();
    if (profiles_[i].memory >= mebibytes(mib) && compute >= compute_milli) return i;
  }
  return std::nullopt;
}

bool MigRules::has_media_form(uint8_t profile) const {
  // Only the A30, with its four slices, has a second.
  return profile == 0 || (profile == 1 && memory_slices() == 4);
}

Slices MigRules::slices_of(uint8_t profile, uint8_t start) const {
  return ((1U << profiles_[profile].memory_slices) - 1) << start;
}

bool MigRules::allows(Slices taken, uint8_t profile, uint8_t start) const {
  return profile < profiles_.size() && start < memory_slices() &&
         (profiles_[profile].starts >> start & 1U) != 0 && (taken & slices_of(profile, start)) == 0;
}

}  // namespace rateio::cluster
