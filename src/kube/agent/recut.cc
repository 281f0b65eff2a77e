#include "kube/agent/recut.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace rateio::kube::agent {
namespace {

uint32_t slices_at(uint32_t start, uint32_t size) {
  return start < 8 ? ((1U << std::min(size, 8U)) - 1) << start : 0;
}

bool has_answer(std::span<const Instance> instances, const Instance& wanted) {
  return std::ranges::any_of(instances, [&](const Instance& one) { return one.answers(wanted); });
}

const Tenancy* tenant_of(const device::Board& board, const device::MigInstance& instance,
                         std::span<const Tenancy> tenancies) {
  const auto found = std::ranges::find_if(tenancies, [&](const Tenancy& tenancy) {
    const auto& mig = tenancy.grant->mig;
    return tenancy.grant->uuid == board.card.uuid && mig && mig->start == instance.start &&
           !instance.uuid.empty() && mig->uuid == instance.uuid;
  });
  return found == tenancies.end() ? nullptr : &*found;
}

std::optional<Instance> claim_to(const device::Board& board, const device::MigInstance& instance,
                                 const RecutInput& input) {
  for (Instance claim : input.claims) {
    // One of the two has no UUID if the agent was stopped part-way.
    if (claim.card == board.card.uuid && claim.start == instance.start &&
        equal_ignoring_case(claim.profile, instance.profile) &&
        (claim.uuid.empty() || instance.uuid.empty() || claim.uuid == instance.uuid)) {
      claim.uuid = instance.uuid;
      return claim;
    }
  }
  // The record is lost, but only an instance that the agent cut is ever assigned.
  const Tenancy* tenant = tenant_of(board, instance, input.tenancies);
  if (tenant == nullptr) return std::nullopt;
  return Instance{board.card.uuid,  tenant->grant->mig->profile, instance.start,
                  tenant->pod->uid, tenant->container->name,     instance.uuid};
}

struct Occupied {
  uint32_t by_others = 0;
  uint32_t wanted = 0;
  uint32_t unwanted = 0;
  uint32_t leaving = 0;
};

void keep_or_remove(const device::Board& board, const device::MigInstance& instance,
                    const RecutInput& input, Recut& plan, Occupied& occupied) {
  const uint32_t slices = slices_at(instance.start, instance.size);
  const std::optional<Instance> claim = claim_to(board, instance, input);
  if (!claim) {
    occupied.by_others |= slices;
    plan.foreign_slices |= slices;
    return;
  }
  plan.claims.push_back(*claim);
  const bool is_wanted = has_answer(input.wanted, *claim);
  const bool is_busy =
      !instance.uuid.empty() &&
      std::ranges::contains(board.processes, instance.uuid, &device::BoardProcess::instance);
  if (is_wanted || tenant_of(board, instance, input.tenancies) != nullptr) {
    (is_wanted ? occupied.wanted : occupied.unwanted) |= slices;
    if (instance.uuid.empty()) {
      plan.to_complete.emplace_back(instance.id, *claim);
    } else {
      plan.ready.push_back(*claim);
    }
  } else if (is_busy || input.stuck.contains(instance.id)) {
    occupied.unwanted |= slices;
    plan.foreign_slices |= slices;
  } else {
    occupied.leaving |= slices;
    plan.to_remove.push_back(instance.id);
  }
}

void cut_or_refuse(const device::Board& board, const Instance& wanted, Recut& plan,
                   Occupied& occupied) {
  const auto refuse = [&](std::string problem, bool may_pass = false) {
    plan.refusals.push_back({wanted, std::move(problem), may_pass});
  };
  const device::InstanceProfile* profile = find_profile(board, wanted.profile);
  const uint32_t slices = profile ? slices_at(wanted.start, profile->memory_slices) : 0;
  if (!board.is_mig) {
    refuse("the card is not in MIG mode");
  } else if (profile == nullptr) {
    refuse("the card has no profile " + quote(wanted.profile));
  } else if ((profile->starts >> wanted.start & 1U) == 0) {
    refuse(fmt::format("{} cannot start at slice {}", profile->name, wanted.start));
  } else if ((slices & occupied.by_others) != 0) {
    refuse("an instance that Rateio did not cut is in the way");
  } else if ((slices & occupied.wanted) != 0) {
    refuse("another instance that is wanted is in the way");
  } else if ((slices & occupied.unwanted) != 0) {
    refuse("an instance that is still in use is in the way", true);
  } else {
    occupied.wanted |= slices;
    if ((slices & occupied.leaving) == 0) plan.to_cut.push_back(wanted);
  }
}

}  // namespace

Recut plan_recut(const device::Board& board, const RecutInput& input) {
  Recut plan;
  Occupied occupied;
  for (const device::MigInstance& instance : board.instances) {
    keep_or_remove(board, instance, input, plan, occupied);
  }
  for (const Instance& wanted : input.wanted) {
    if (wanted.card != board.card.uuid || has_answer(plan.claims, wanted)) continue;
    cut_or_refuse(board, wanted, plan, occupied);
  }
  return plan;
}

const device::InstanceProfile* find_profile(const device::Board& board, std::string_view name) {
  const auto found = std::ranges::find_if(
      board.profiles, [&](const auto& profile) { return equal_ignoring_case(profile.name, name); });
  return found == board.profiles.end() ? nullptr : &*found;
}

}  // namespace rateio::kube::agent
