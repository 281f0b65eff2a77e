#include "plan/sharing/partition.h"

#include <algorithm>

#include "base/text.h"
#include "plan/sharing/cover.h"
#include "plan/sharing/offers.h"

namespace rateio::plan::sharing {
namespace {

class Partition {
 public:
  Partition(const Problem& problem, Strategy strategy)
      : problem_(problem), sizes_(part_sizes(problem.hardware, strategy)) {
    option_.strategy = strategy;
  }

  Option plan(std::span<const double> loads) && {
    option_.obstacle = gather_offers(loads);
    if (!option_.is_feasible()) return std::move(option_);
    list_layouts();
    Covering covering = solve_cover(cover_, problem_.assumptions.solver_time);
    if (problem_.assumptions.is_by_rule) use_empty_slots(covering);
    place(covering);
    if (option_.cards > kMostCards) return {option_.strategy, too_many_cards()};
    option_.least_cards = std::min(covering.least_cards, option_.cards);
    option_.scores.resize(cover_.models);
    const std::vector<double> served = served_by(covering);
    for (size_t i = 0; i < offers_.size(); ++i) {
      if (covering.parts[i] == 0) continue;
      const size_t model = cover_.uses[i].model;
      const double share = offers_[i].share / served[model];
      option_.scores[model].add(simulate_offer(problem_, model, offers_[i], share),
                                share * covering.parts[i]);
    }
    return std::move(option_);
  }

 private:
  // Returns the obstacle, if there is one.
  std::string gather_offers(std::span<const double> loads) {
    double cards = 0;
    cover_.models = problem_.services.size();
    for (size_t model = 0; model < cover_.models; ++model) {
      const std::vector<Offer> own =
          find_offers(problem_, model, sizes_, loads[model], problem_.assumptions.is_by_rule);
      if (own.empty()) {
        return "no measured batch of " + quote(problem_.services[model].workload.model) +
               " both fits and keeps its SLO";
      }
      double fewest = HUGE_VAL;
      for (const Offer& offer : own) {
        const double needed = sizes_[offer.size].width / offer.share / sizes_.back().width;
        fewest = std::min(fewest, needed);
        offers_.push_back(offer);
        cover_.uses.push_back({model, offer.size, offer.share});
      }
      cards += fewest;
    }
    return cards > kMostCards ? too_many_cards() : "";
  }

  void list_layouts() {
    std::vector<bool> wanted(sizes_.size());
    for (const Offer& offer : offers_) wanted[offer.size] = true;
    for (const PartSize& size : sizes_) cover_.widths.push_back(size.width);
    cover_.layouts = option_.strategy == Strategy::kMig
                         ? mig_layouts(problem_.hardware.mig, wanted)
                         : free_layouts(cover_.widths, sizes_.back().width, wanted);
  }

  std::vector<double> served_by(const Covering& covering) const {
    std::vector<double> served(cover_.models);
    for (size_t i = 0; i < offers_.size(); ++i) {
      served[cover_.uses[i].model] += covering.parts[i] * offers_[i].share;
    }
    return served;
  }

  // The rule leaves no room for queues, so what its cards have to spare goes to the busiest models.
  void use_empty_slots(Covering& covering) const {
    constexpr double kAmple = 1.25;
    std::vector<int64_t> empty(sizes_.size());
    for (size_t i = 0; i < cover_.layouts.size(); ++i) {
      for (const Slot& slot : cover_.layouts[i]) empty[slot.size] += covering.cards[i];
    }
    for (size_t i = 0; i < offers_.size(); ++i) empty[offers_[i].size] -= covering.parts[i];
    for (std::vector<double> served = served_by(covering);;) {
      const auto room = [&](const Cover::Use& use) {
        return empty[use.size] > 0 && use.share < 1 ? served[use.model] : kAmple;
      };
      const auto neediest = std::ranges::min_element(cover_.uses, {}, room);
      if (room(*neediest) >= kAmple) return;
      ++covering.parts[neediest - cover_.uses.begin()];
      --empty[neediest->size];
      served[neediest->model] += neediest->share;
    }
  }

  void place(const Covering& covering) {
    const std::vector<double> served = served_by(covering);
    std::vector<std::vector<size_t>> waiting(sizes_.size());
    for (size_t i = offers_.size(); i-- > 0;) {
      waiting[offers_[i].size].insert(waiting[offers_[i].size].end(), covering.parts[i], i);
    }
    const auto fill = [&](const Slot& slot) {
      if (waiting[slot.size].empty()) return false;
      const size_t i = waiting[slot.size].back();
      waiting[slot.size].pop_back();
      const PartSize& size = sizes_[slot.size];
      option_.replicas.push_back({.service = cover_.uses[i].model,
                                  .card = option_.cards,
                                  .share = offers_[i].share / served[cover_.uses[i].model],
                                  .row = offers_[i].row,
                                  .memory = size.memory.value_or(offers_[i].memory),
                                  .percent = size.percent,
                                  .is_whole = size.percent == 100 && !size.instance,
                                  .instance = size.instance,
                                  .start = slot.start});
      return true;
    };
    for (size_t i = 0; i < cover_.layouts.size(); ++i) {
      for (uint32_t copy = 0; copy < covering.cards[i]; ++copy) {
        bool is_used = false;
        for (const Slot& slot : cover_.layouts[i]) is_used |= fill(slot);
        if (is_used) ++option_.cards;
      }
    }
  }

  const Problem& problem_;
  std::vector<PartSize> sizes_;
  // One for each of the cover's uses.
  std::vector<Offer> offers_;
  Cover cover_;
  Option option_;
};

}  // namespace

Option plan_partition(const Problem& problem, Strategy strategy, std::span<const double> loads) {
  return Partition(problem, strategy).plan(loads);
}

}  // namespace rateio::plan::sharing
