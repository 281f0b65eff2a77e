#include "plan/sharing/problem.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/names.h"

namespace rateio::plan::sharing {
namespace {

// The profiles that name no device are in the format that ParvaGPU published, for this card.
constexpr std::string_view kUnnamedDevice = "A100-80GB";

Hardware hardware_of(const cluster::CardModel& card) {
  return {.name = std::string(card.name), .memory = card.memory, .mig = card.profiles};
}

Hardware hardware_of(const serving::Profile& profile) {
  const Result<cluster::CardModel> card = cluster::find_card_model(profile.device);
  if (profile.is_card && card) return hardware_of(*card);
  return {.name = profile.device.empty() ? "CPU" : profile.device,
          .is_card = profile.is_card,
          .lanes = profile.lanes,
          .memory = profile.device_memory};
}

bool names_device(const serving::Profile& profile) {
  return !profile.device.empty() || !profile.is_card;
}

Result<Hardware> choose_hardware(std::span<const Service> services, const CardChoice& card) {
  if (card.name) {
    const Result<cluster::CardModel> known = cluster::find_card_model(*card.name);
    if (known) return hardware_of(*known);
    for (const Service& service : services) {
      if (equal_ignoring_case(service.profile.device, *card.name)) {
        return hardware_of(service.profile);
      }
    }
    return fail(Code::kInvalid, "--card: {}", known.error().message);
  }
  for (const Service& service : services) {
    if (names_device(service.profile)) return hardware_of(service.profile);
  }
  return fail(Code::kInvalid,
              "the profiles do not say what they were measured on; name it, as in --card {}",
              kUnnamedDevice);
}

Result<> check_device(const serving::Profile& profile, const CardChoice& card, Hardware& hardware) {
  const uint32_t slices = profile.rows.back().slices;
  if (!hardware.mig.empty() && slices > hardware.mig.back().compute_slices) {
    return fail(
        Code::kInvalid,
        "the profile of {} has a MIG instance of {} slices, and the {} has only {}; measure "
        "it on that card with rateio profile",
        quote(profile.model), slices, hardware.name, hardware.mig.back().compute_slices);
  }
  const Hardware measured = hardware_of(profile);
  if (names_device(profile) && measured.name == hardware.name && measured.lanes == hardware.lanes) {
    return {};
  }
  hardware.is_confirmed = false;
  if (!names_device(profile) && hardware.is_card) return {};
  const bool is_alike = profile.is_card == hardware.is_card && measured.lanes == hardware.lanes;
  if (is_alike && card.allows_mismatch) return {};
  const auto describe = [](const Hardware& device) {
    return quote(device.name) + (device.is_card ? "" : fmt::format(" (cores: {})", device.lanes));
  };
  return fail(Code::kInvalid,
              "the profile of {} was measured on {}, and the plan is for {}. Times are never "
              "scaled: measure it there with rateio profile{}",
              quote(profile.model), names_device(profile) ? describe(measured) : "a card",
              describe(hardware), is_alike ? ", or take them as they are with --any-device" : "");
}

}  // namespace

double Problem::price() const {
  return assumptions.price.value_or(hardware.is_card ? 2.5 : 0.05 * hardware.lanes);
}

double Problem::total_rate() const {
  double rate = 0;
  for (const Service& service : services) rate += service.workload.rate;
  return rate;
}

bool Problem::is_within_budget(const Service& service, const serving::Measurement& row,
                               double stretch) const {
  // So that rounding does not put a latency that equals the budget under it.
  constexpr Duration kTie(10);
  return row.processes <= assumptions.most_processes &&
         to_seconds(row.latency + kTie) * stretch <
             to_seconds(service.workload.slo) * assumptions.latency_budget.value_or(1);
}

Result<Problem> make_problem(std::vector<Workload> workloads, const serving::Profiles& profiles,
                             const CardChoice& card, Assumptions assumptions,
                             std::vector<std::string>& warnings) {
  Problem problem{.assumptions = assumptions};
  for (Workload& workload : workloads) {
    const serving::Profile* profile = profiles.find(workload.profile);
    if (!profile) {
      std::vector<std::string_view> names;
      names.reserve(profiles.models.size());
      for (const serving::Profile& known : profiles.models) names.push_back(known.model);
      const std::string hint = config::suggestion(workload.profile, names);
      return fail(Code::kInvalid, "--profiles has no profile of {}{}", quote(workload.profile),
                  hint.empty() ? "; rateio profile makes one" : hint);
    }
    serving::Overhead overhead = profile->overhead;
    if (overhead.request + overhead.run == Duration(0)) overhead.request = kUsualOverhead;
    if (assumptions.overhead) overhead = {.request = *assumptions.overhead};
    // Longer than a replica's simulation, which would otherwise see the same stretch again.
    Traffic traffic(workload, assumptions.burstiness, size_t{4} * assumptions.requests,
                    assumptions.seed);
    problem.services.push_back({std::move(workload), *profile, std::move(traffic), overhead});
  }
  Hardware& hardware = problem.hardware = RATEIO_TRY(choose_hardware(problem.services, card));
  for (const Service& service : problem.services) {
    RATEIO_TRY(check_device(service.profile, card, hardware));
  }
  if (!hardware.is_confirmed && (hardware.name != kUnnamedDevice || card.allows_mismatch)) {
    warnings.push_back(fmt::format(
        "not every profile says that it was measured on the {}. Their times are not scaled, so the "
        "plan is wrong if they are another card's; ParvaGPU's are the {}'s",
        printable(hardware.name), kUnnamedDevice));
  }
  if (!hardware.is_card) problem.assumptions.cards_per_machine = 1;
  return problem;
}

}  // namespace rateio::plan::sharing
