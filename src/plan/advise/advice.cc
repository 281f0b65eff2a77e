#include "plan/advise/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "plan/advise/needs.h"
#include "plan/advise/turns.h"

namespace rateio::plan::advise {
namespace {

// A day and a week, less what an export of one may lack at its ends.
constexpr std::chrono::hours kShortestHistory{23};
constexpr std::chrono::hours kAmpleHistory{160};
constexpr double kLeastCoverage = 0.7;
constexpr std::chrono::minutes kCoarsestStep{15};

// With all but what is reserved, which follows from the sizes.
std::vector<Moment> trace_moments(const History& history, const Census& census) {
  std::vector<Moment> moments(history.steps, {NAN, NAN, NAN, NAN});
  for (const Track& track : history.tracks) {
    const auto scale = static_cast<float>(compute_scale(census, track) / kWholeCard);
    for (size_t i = 0; i < track.samples.size(); ++i) {
      const Sample sample = track.samples[i];
      if (sample.is_missing()) continue;
      Moment& moment = moments[track.first + i];
      if (std::isnan(moment.busy)) moment = {};
      if (sample.has_compute()) moment.busy += scale * static_cast<float>(sample.compute);
    }
  }
  for (size_t model = 0; model < census.models.size(); ++model) {
    for (size_t step = 0; step < moments.size(); ++step) {
      moments[step].present += static_cast<float>(census.present[model][step]);
      moments[step].held += static_cast<float>(census.held[model][step]);
    }
  }
  return moments;
}

void trace_reserved(Advice& advice) {
  std::vector<int64_t> changes(advice.moments.size() + 1);
  for (const auto& [workload, verdict] :
       std::views::zip(advice.census.workloads, advice.verdicts)) {
    for (const Stint& stint : workload.stints) {
      const int64_t charge = charge_of(verdict.sizing.size, advice.census.models[stint.model]);
      changes[stint.first] += charge * stint.cards;
      changes[stint.end] -= charge * stint.cards;
    }
  }
  int64_t milli = 0;
  for (size_t step = 0; step < advice.moments.size(); ++step) {
    milli += changes[step];
    advice.moments[step].reserved += static_cast<float>(milli) / kWholeCard;
  }
}

void judge_history(const History& history, Advice& advice) {
  const auto steps =
      std::ranges::count_if(advice.moments, [](Moment each) { return !std::isnan(each.busy); });
  advice.covered = history.step * steps;
  const double coverage = static_cast<double>(steps) / history.steps;
  if (history.steps == 1) {
    advice.doubt = "the history is a single moment, and it takes a day to see a daily peak";
  } else if (history.step * history.steps < kShortestHistory) {
    advice.doubt =
        fmt::format("the history is only {} long, and it takes a day to see a daily peak",
                    in_words(history.step * history.steps));
  } else if (coverage < kLeastCoverage) {
    advice.doubt = fmt::format(
        "only {:.0f}% of the history has readings, and its gaps may hide peaks", 100 * coverage);
  } else if (history.step > kCoarsestStep) {
    advice.doubt = fmt::format("the history has a step of {}, and peaks may lie between readings",
                               in_words(history.step));
  }
  if (!advice.doubt.empty()) {
    advice.warnings.insert(advice.warnings.begin(), "The advice is tentative: " + advice.doubt);
  } else if (advice.covered < kAmpleHistory) {
    advice.warnings.push_back(fmt::format("The readings cover {}, so a weekly peak may be missing",
                                          in_words(advice.covered)));
  }
}

// Sets the verdicts.
class Judge {
 public:
  Judge(const History& history, const Settings& settings, Advice& advice)
      : history_(history),
        settings_(settings),
        advice_(advice),
        workloads_(advice.census.workloads) {}

  void run() {
    std::vector<bool> used(settings_.rules.size());
    for (const Workload& workload : workloads_) hear(workload, used);
    for (size_t i = 0; i < used.size(); ++i) {
      if (used[i]) continue;
      advice_.warnings.push_back(fmt::format("No workload is named {}; a name is NAMESPACE/NAME",
                                             quote(settings_.rules[i].pattern)));
    }
    for_each_owner(&Judge::agree_on_class);
    for (size_t i = 0; i < workloads_.size(); ++i) size(i, true);
    keep_peaks_apart();
    for_each_owner(&Judge::agree_on_isolation);
  }

 private:
  void hear(const Workload& workload, std::vector<bool>& used) {
    const Wish& wish = wishes_.emplace_back(wish_for(settings_, workload.name(), used));
    Verdict& verdict = advice_.verdicts.emplace_back(measure(history_, advice_.census, workload));
    verdict.classed =
        wish.rank ? Classed{*wish.rank, "you chose that"} : classify(workload, verdict.measured);
    verdict.is_excluded = wish.is_excluded;
  }

  void size(size_t i, bool may_time_slice) {
    Verdict& verdict = advice_.verdicts[i];
    Wish wish = wishes_[i];
    if (!wish.headroom) wish.headroom = settings_.headroom;
    // Tentative advice shows what it would be, and is not acted on.
    const bool needs_time = !settings_.insists && advice_.doubt.empty();
    verdict.sizing = choose_size(
        {workloads_[i], verdict.measured, advice_.census.models, verdict.classed.rank, wish,
         settings_.isolation[index_of(verdict.classed.rank)], needs_time, may_time_slice});
  }

  void keep_peaks_apart() {
    Turns turns(history_, advice_.census);
    std::vector<size_t> hopeful;
    for (size_t i = 0; i < workloads_.size(); ++i) {
      const Sizing& sizing = advice_.verdicts[i].sizing;
      if (sizing.needs_turn) {
        hopeful.push_back(i);
      } else if (sizing.size.isolation == Isolation::kTimeSlice) {
        turns.add(i);
      }
    }
    // The least busy first, as they shut out the fewest others.
    std::ranges::stable_sort(hopeful, {}, [&](size_t i) {
      const Measured& measured = advice_.verdicts[i].measured;
      return measured.hours - measured.idle_hours;
    });
    for (const size_t i : hopeful) {
      const std::optional<size_t> rival = turns.rival_of(i);
      if (rival) {
        size(i, false);
        std::string& reason = advice_.verdicts[i].sizing.reason;
        reason += *rival == i ? "; it is not time-sliced, as its pods peak together"
                              : "; it is not time-sliced, as its peaks coincide with those of " +
                                    printable(workloads_[*rival].name());
      }
      if (advice_.verdicts[i].sizing.size.isolation == Isolation::kTimeSlice) turns.add(i);
    }
  }

  // A pod has one class and one isolation, however many of its containers have cards.
  void for_each_owner(void (Judge::*agree)(size_t, std::span<Verdict>)) {
    for (size_t first = 0, end = 0; first < workloads_.size(); first = end) {
      while (end < workloads_.size() && workloads_[end].has_owner_of(workloads_[first])) ++end;
      if (end - first == 1 || workloads_[first].use != Use::kPod) continue;
      (this->*agree)(first, std::span(advice_.verdicts).subspan(first, end - first));
    }
  }

  void agree_on_class(size_t first, std::span<Verdict> verdicts) {
    const auto best = std::ranges::min_element(
        verdicts, {}, [](const Verdict& each) { return each.classed.rank; });
    const Classed highest{
        best->classed.rank,
        "so is its container " + quote(workloads_[first + (best - verdicts.begin())].container)};
    for (Verdict& verdict : verdicts) {
      if (verdict.classed.rank != highest.rank) verdict.classed = highest;
    }
  }

  void agree_on_isolation(size_t first, std::span<Verdict> verdicts) {
    const auto isolation = [](const Verdict& each) { return each.sizing.size.isolation; };
    if (std::ranges::adjacent_find(verdicts, std::not_equal_to(), isolation) == verdicts.end())
      return;
    for (size_t i = 0; i < verdicts.size(); ++i) {
      verdicts[i].sizing = {size_kept(workloads_[first + i]),
                            "its containers need different isolations, and a pod has only one"};
    }
  }

  const History& history_;
  const Settings& settings_;
  Advice& advice_;
  const std::vector<Workload>& workloads_;
  std::vector<Wish> wishes_;
};

void warn_of_doubts(const Settings& settings, Advice& advice) {
  const Census& census = advice.census;
  std::vector<std::string>& warnings = advice.warnings;
  if (census.sharers > 0) {
    warnings.emplace_back(
        "Some pods share cards already, and the exporter gives only each card's total. They get no "
        "patch or quota. Rateio reads their nvidia.com/gpu as whole cards, so size them before "
        "their namespaces opt in");
  }
  std::set<std::string> names;
  for (const auto& [model, need] : std::views::zip(census.models, advice.needs)) {
    names.insert(model.name);
    if (!need.price && settings.has_prices) {
      warnings.push_back(
          fmt::format("There is no price for {}, so the costs leave it out", quote(model.name)));
    }
    if (need.after > need.held) {
      warnings.push_back(fmt::format(
          "Sharing takes more cards of {} than are held now, as each isolation needs cards of its "
          "own. Try one for all, such as --isolation '*=mps'",
          quote(model.name)));
    }
    if (model.name == kUnnamedModel) {
      warnings.emplace_back(
          "The input does not say what some cards are, so MIG is not advised for them; --card "
          "MODEL names them");
    }
    if (!model.is_known && census.models.size() > 1 && need.held > 0) {
      warnings.push_back(
          fmt::format("Rateio does not know the model {}, so the patches do not keep pods to it",
                      quote(model.name)));
    }
  }
  std::ranges::move(settings.prices.warnings(names), std::back_inserter(warnings));
}

}  // namespace

int64_t Quota::guarantee() const {
  return std::ranges::fold_left(guarantees | std::views::values, int64_t{0}, std::plus());
}

Advice make_advice(const History& history, const Settings& settings) {
  Advice advice{.census = take_census(history),
                .headroom = settings.headroom,
                .currency = settings.currency,
                .warnings = history.warnings};
  advice.moments = trace_moments(history, advice.census);
  judge_history(history, advice);
  Judge(history, settings, advice).run();
  trace_reserved(advice);
  advice.needs = count_needs(advice, settings);
  advice.quotas = set_quotas(advice, settings);
  warn_of_doubts(settings, advice);
  return advice;
}

}  // namespace rateio::plan::advise
