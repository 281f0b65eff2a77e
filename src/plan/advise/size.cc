#include "plan/advise/size.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace rateio::plan::advise {

const cluster::MigProfile* Model::profile(std::string_view wanted) const {
  const auto found =
      std::ranges::find(profiles, wanted.substr(0, wanted.find('+')), &cluster::MigProfile::name);
  return found == profiles.end() ? nullptr : &*found;
}

uint32_t charge_of(const Size& size, const Model& model) {
  if (size.isolation == Isolation::kWhole || size.is_unsized()) return kWholeCard;
  if (size.isolation == Isolation::kMig) {
    const cluster::MigProfile* profile = model.profile(size.profile);
    return profile ? profile->memory_slices * kWholeCard / model.profiles.back().memory_slices
                   : std::max(1U, size.compute_milli);
  }
  const uint64_t usable = model.usable_mib;
  const uint64_t memory = usable > 0 ? (uint64_t{size.mib} * kWholeCard + usable - 1) / usable : 0;
  return std::clamp<uint64_t>(std::max<uint64_t>(memory, size.compute_milli), 1, kWholeCard);
}

uint32_t compute_of_instance(std::string_view profile, const Model& model) {
  const uint32_t all = model.profiles.empty() ? 7 : model.profiles.back().compute_slices;
  const bool is_named = !profile.empty() && profile[0] >= '1' && profile[0] <= '7';
  return is_named ? std::min<uint32_t>(profile[0] - '0', all) * kWholeCard / all : kWholeCard;
}

std::string to_string(const Size& size) {
  if (size.isolation == Isolation::kWhole) return "whole";
  if (size.is_unsized()) return "a shared card";
  if (size.isolation == Isolation::kMig) return "mig " + size.profile;
  return fmt::format("{} {} GiB, {}", to_string(size.isolation), in_gib(size.mib),
                     in_percent(size.compute_milli));
}

std::string in_gib(double mib) { return fmt::format("{:g}", std::round(mib / 102.4) / 10); }

std::string in_percent(double milli) { return fmt::format("{:.0f}%", milli / 10); }

std::string in_words(std::chrono::seconds span) {
  auto count = static_cast<double>(span.count());
  std::string_view unit = "second";
  for (const auto& [seconds, name] :
       {std::pair(60, "minute"), std::pair(3600, "hour"), std::pair(86'400, "day")}) {
    if (span.count() < seconds) break;
    count = std::round(10 * static_cast<double>(span.count()) / seconds) / 10;
    unit = name;
  }
  return fmt::format("{:g} {}{}", count, unit, count == 1 ? "" : "s");
}

}  // namespace rateio::plan::advise
