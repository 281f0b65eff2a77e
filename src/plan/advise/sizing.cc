#include "plan/advise/sizing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace rateio::plan::advise {
namespace {

// A larger part of a card leaves too little for a neighbour.
constexpr uint32_t kLargestShare = 850;
// Few sizes pack better than many.
constexpr uint32_t kMibGrain = 256;
constexpr uint32_t kComputeGrain = 50;
// Room for a CUDA context, whatever was measured.
constexpr uint32_t kLeastMib = 1024;
// MPS's share is a cap: however seldom a pod works, a small one makes that work slow.
constexpr uint32_t kLeastOnlineShare = 200;
constexpr uint32_t kLeastShare = 100;
constexpr double kBusiestTimeSliced = 500;
// Of its share. What it would take beyond that cannot be seen.
constexpr double kFullShare = 0.9;

uint32_t round_up(double value, uint32_t grain) {
  return grain * static_cast<uint32_t>(std::ceil(std::min(value, 1e9) / grain - 1e-9));
}

class Sizer {
 public:
  explicit Sizer(const Case& given)
      : given_(given),
        workload_(given.workload),
        measured_(given.measured),
        wish_(given.wish),
        model_(given.models[std::ranges::min(
            workload_.models, {}, [&](uint32_t model) { return given.models[model].usable_mib; })]),
        isolation_(wish_.isolation ? wish_.isolation : given.usual_isolation),
        margin_(1 + wish_.headroom.value_or(0)) {}

  Sizing choose() && {
    if (wish_.is_excluded) return keep("it is excluded");
    if (isolation_ == Isolation::kWhole) return whole("you chose that");
    if (const std::string why = obstacle(); !why.empty()) {
      if (is_dictated()) caution("what you chose for it is not applied");
      return keep(why);
    }
    Sizing sizing = fit(memory_needed());
    if (!is_dictated() && size_kept(workload_).isolation != Isolation::kWhole &&
        charge_of(sizing.size, model_) >= charge_of(workload_.held, model_)) {
      cautions_.clear();
      sizing = keep("it has no more than it needs");
      warn_if_full();
    }
    warn_of_use(sizing.size);
    sizing.cautions = std::move(cautions_);
    return sizing;
  }

 private:
  bool is_dictated() const { return wish_.isolation || wish_.mib || wish_.compute_milli; }
  bool is_online() const { return given_.rank == Class::kOnline; }
  void caution(std::string text) { cautions_.push_back(std::move(text)); }

  Sizing keep(std::string reason) const {
    return {size_kept(workload_), std::move(reason), cautions_};
  }
  Sizing whole(std::string reason) const { return {{.mib = model_.mib}, std::move(reason)}; }

  // Why it cannot be sized, or nothing.
  std::string obstacle() const {
    if (workload_.use == Use::kSharedTotal) return "pods share it, and only their total is known";
    if (workload_.use == Use::kUnheld) return "something that is no pod uses it";
    if (workload_.is_divided) return "it is in MIG mode, and only its instances' total is known";
    if (workload_.has_several_cards) return "its pods have several cards, which MPS cannot share";
    if (model_.is_vgpu) return "it has a vGPU, which is a share already";
    if (model_.usable_mib == 0) return "the size of its card is unknown";
    if (!measured_.memory_mib && !wish_.mib) return "its memory was not measured";
    if (!measured_.compute && !wish_.compute_milli) return "its compute was not measured";
    // A service has a daily peak, and a job has shown its needs sooner.
    const std::chrono::hours least(is_online() ? 20 : 1);
    if (given_.needs_time && measured_.observed < least && !(wish_.mib && wish_.compute_milli)) {
      return fmt::format("it was seen for only {}, and it takes {} to size {} work",
                         in_words(measured_.observed), in_words(least), to_string(given_.rank));
    }
    return "";
  }

  uint32_t memory_needed() {
    if (wish_.mib) return *wish_.mib;
    const uint32_t peak = measured_.memory_mib->peak;
    if (peak >= kMibGrain) return std::max(kLeastMib, round_up(peak * margin_, kMibGrain));
    caution("it never loaded anything, so a quarter of the memory is a guess");
    return std::max(kMibGrain, model_.usable_mib / 4 / kMibGrain * kMibGrain);
  }

  uint32_t peak_compute() const {
    return is_online() ? measured_.usual_peak : measured_.while_busy;
  }
  double compute_needed() const { return wish_.compute_milli.value_or(peak_compute() * margin_); }

  std::string basis() const {
    const std::string headroom = fmt::format(" and {:.0f}% headroom", 100 * (margin_ - 1));
    const std::string memory =
        wish_.mib ? "the memory that you chose"
                  : fmt::format("its peak of {} GiB", in_gib(measured_.memory_mib->peak));
    if (wish_.compute_milli) {
      return fmt::format("{}{}, and the compute that you chose", memory, wish_.mib ? "" : headroom);
    }
    return fmt::format("{}, its {} of compute {},{}", memory, in_percent(peak_compute()),
                       is_online() ? "at its busiest" : "while it works", headroom);
  }

  Sizing fit(uint32_t mib) {
    if (mib > model_.usable_mib * (is_dictated() ? 1 : 1e-3 * kLargestShare)) {
      return whole(wish_.mib
                       ? "the memory that you chose takes all of a card"
                       : fmt::format("it holds {} of the card's {} GiB, which with headroom leaves "
                                     "too little for a neighbour",
                                     in_gib(measured_.memory_mib->peak), in_gib(model_.mib)));
    }
    if (takes_turns()) return time_slice(mib);
    const bool wants_mig = is_online() || workload_.held.isolation == Isolation::kMig;
    if (isolation_ ? isolation_ == Isolation::kMig : wants_mig) {
      if (std::optional<Sizing> instance = cut_instance(mib)) return std::move(*instance);
      if (wish_.isolation) {
        caution(
            "MIG is not applied: it needs one model of card, with a profile that is large enough");
        return whole("no instance fits it");
      }
    }
    return share(mib);
  }

  bool takes_turns() const {
    if (isolation_) return isolation_ == Isolation::kTimeSlice;
    return given_.rank == Class::kExperiment && given_.may_time_slice && measured_.compute &&
           measured_.compute->mean < kBusiestTimeSliced;
  }

  Sizing time_slice(uint32_t mib) {
    const uint32_t compute = wish_.compute_milli
                                 ? *wish_.compute_milli
                                 : round_up(measured_.compute->mean * margin_, kComputeGrain);
    if (isolation_) caution("when it peaks together with a neighbour, both slow down");
    return {{Isolation::kTimeSlice, mib, std::clamp(compute, kIdleBelow, kWholeCard)},
            isolation_ ? "you chose time-slicing"
                       : "all the time-sliced work together never needed more "
                         "than one card at once",
            {},
            !isolation_};
  }

  std::optional<Sizing> cut_instance(uint32_t mib) {
    if (workload_.models.size() > 1) return std::nullopt;
    for (const cluster::MigProfile& profile : model_.profiles) {
      const uint32_t compute = compute_of_instance(profile.name, model_);
      if (profile.memory < mebibytes(mib) ||
          compute < std::min<double>(compute_needed(), kWholeCard))
        continue;
      if (compute == kWholeCard && !wish_.isolation) break;
      warn_of_latency(compute);
      return Sizing{{Isolation::kMig, static_cast<uint32_t>(profile.memory.count >> 20), compute,
                     std::string(profile.name)},
                    "that is the smallest instance for " + basis()};
    }
    return std::nullopt;
  }

  Sizing share(uint32_t mib) {
    const uint32_t least = is_online() ? kLeastOnlineShare : kLeastShare;
    const uint32_t compute =
        wish_.compute_milli.value_or(std::max(least, round_up(compute_needed(), kComputeGrain)));
    if (compute > kLargestShare && !wish_.isolation && !wish_.compute_milli) {
      return whole(fmt::format("it keeps its card {} busy {}", in_percent(peak_compute()),
                               is_online() ? "at its busiest" : "while it works"));
    }
    if (compute > kWholeCard) {
      caution("it takes all of a card's compute, with less headroom than that and no neighbour");
    }
    warn_of_latency(compute);
    return {{Isolation::kMps, mib, std::min(compute, kWholeCard)}, "that covers " + basis()};
  }

  // The metrics tell how often kernels ran, and not how much of the card each filled.
  void warn_of_latency(uint32_t compute) {
    if (!is_online() || compute >= workload_.held.compute_milli) return;
    caution(
        fmt::format("a request that fills the card could take {:.1f} times as long, so test "
                    "its latency",
                    static_cast<double>(workload_.held.compute_milli) / compute));
  }

  void warn_if_full() {
    const Size& held = workload_.held;
    const bool is_capped = held.isolation == Isolation::kMig || held.isolation == Isolation::kMps;
    if (is_online() && is_capped && peak_compute() >= kFullShare * held.compute_milli) {
      caution("it fills its share at its busiest, so see whether it needs a larger one");
    }
  }

  void warn_of_use(const Size& size) {
    // A few readings do not show that something never happens.
    const bool was_watched = measured_.observed >= std::chrono::hours(1);
    if (was_watched && measured_.compute && measured_.idle_part == 1) {
      caution("it was never busy, so see whether it is needed");
    }
    if (!measured_.memory_mib) return;
    const uint32_t peak = measured_.memory_mib->peak;
    if (wish_.mib && size.isolation != Isolation::kWhole && peak > size.mib) {
      caution(fmt::format("it has held {} GiB, so make it take less before it is patched",
                          in_gib(peak)));
    } else if (was_watched && measured_.is_flat && peak >= 0.75 * workload_.held.mib &&
               workload_.held.mib > 0 && size.isolation == workload_.held.isolation &&
               measured_.compute && measured_.compute->p95 < workload_.held.compute_milli / 2) {
      caution(
          "its memory never moves, as when vLLM, TensorFlow or JAX takes it in advance; if it can "
          "do with less, give that as its `memory` in the config");
    }
  }

  const Case& given_;
  const Workload& workload_;
  const Measured& measured_;
  const Wish& wish_;
  // Of those that it ran on, the one with the least memory.
  const Model& model_;
  std::optional<Isolation> isolation_;
  double margin_;
  std::vector<std::string> cautions_;
};

}  // namespace

Size size_kept(const Workload& workload) {
  return workload.held.is_unsized() ? Size() : workload.held;
}

Sizing choose_size(const Case& given) { return Sizer(given).choose(); }

}  // namespace rateio::plan::advise
