#include "pool/backlog.h"

#include <algorithm>
#include <ranges>

namespace rateio::pool {
namespace {

// How many groups one search tries, which keeps its cost flat however many shapes clients send.
constexpr size_t kMostGroupsTried = 256;

constexpr size_t kFewTotals = 4;

Time virtual_end(const Waiting& waiting) {
  return waiting.rank.at + std::max(waiting.cost, Duration(1));
}

}  // namespace

Backlog::Backlog(const Backlog& other)
    : virtual_now_(other.virtual_now_), next_sequence_(other.next_sequence_) {
  for (const Waiting& waiting : other.line_ | std::views::values) insert(waiting);
  totals_ = other.totals_;
}

Backlog::Change Backlog::add(Waiting waiting) {
  Rank& rank = waiting.rank;
  rank.background = rank.background || waiting.deadline == kNever;
  rank.at = waiting.deadline;
  if (rank.background) {
    // Start-time fair queueing: a model's steps follow one another, and idleness earns no credit.
    Totals& model = totals_[waiting.step.model];
    rank.at = std::max(virtual_now_,
                       model.background_steps > 0 ? model.queued_until : model.served_until);
    model.queued_until = virtual_end(waiting);
  }
  rank.sequence = next_sequence_++;
  return insert(waiting);
}

Backlog::Change Backlog::insert(const Waiting& waiting) {
  const Rank& rank = waiting.rank;
  const Waiting& added = spare_step_.insert(line_, line_.end(), rank, waiting)->second;
  const Group key{added.step.model, added.step.batch_key};
  auto group = groups_.lower_bound(key);
  if (group == groups_.end() || group->first != key) {
    group = spare_group_.insert(groups_, group, key, Members());
  }
  Members& members = group->second;
  Change change = change_at(members, spare_member_.insert(members, members.end(), rank, &added));
  spare_request_.insert(by_request_, by_request_.end(), added.request, &added);
  if (rank.background && added.sheddable) late_.insert(rank);
  change.is_alone = count(added, +1) == 1;
  return change;
}

Backlog::Change Backlog::remove(const Waiting& waiting) {
  const auto group = groups_.find({waiting.step.model, waiting.step.batch_key});
  const auto member = group->second.find(waiting.rank);
  Change change = change_at(group->second, member);
  change.is_alone = count(waiting, -1) == 0;
  if (waiting.rank.background && waiting.sheddable) late_.erase(waiting.rank);
  auto entry = by_request_.equal_range(waiting.request).first;
  while (entry->second != &waiting) ++entry;
  spare_request_.erase(by_request_, entry);
  spare_member_.erase(group->second, member);
  if (group->second.empty()) spare_group_.erase(groups_, group);
  spare_step_.erase(line_, change.rank);
  return change;
}

Backlog::Change Backlog::change_at(const Members& group, Members::const_iterator member) {
  const Rank& rank = member->first;
  Change change{.rank = rank};
  change.is_head =
      member == group.begin() || (rank.background && !std::prev(member)->first.background);
  const auto next = std::next(member);
  if (change.is_head && next != group.end() && next->first.background == rank.background) {
    change.next = next->first;
  }
  return change;
}

void Backlog::note_run(const Waiting& waiting, bool leads) {
  if (!waiting.rank.background) return;
  if (leads) virtual_now_ = std::max(virtual_now_, waiting.rank.at);
  totals_[waiting.step.model].served_until = virtual_end(waiting);
}

const Waiting* Backlog::find(RequestId request) const {
  const auto entry = by_request_.find(request);
  return entry == by_request_.end() ? nullptr : entry->second;
}

const Waiting* Backlog::find(SequenceId sequence) const {
  for (auto [entry, end] = by_request_.equal_range(sequence.request); entry != end; ++entry) {
    if (entry->second->step.tag == sequence.index) return entry->second;
  }
  return nullptr;
}

const Waiting* Backlog::earliest() const {
  const Waiting* earliest = nullptr;
  for (auto entry = line_.begin(); entry != line_.end() && !entry->first.background;
       entry = line_.upper_bound({false, entry->first.priority, kNever})) {
    if (earliest == nullptr || entry->second.deadline < earliest->deadline) {
      earliest = &entry->second;
    }
  }
  return earliest;
}

const Waiting* Backlog::first_late() const {
  return late_.empty() ? nullptr : &line_.at(*late_.begin());
}

const Waiting* Backlog::first(bool background, const Filter& filter) const {
  const Rank from{background, 0, Time::min()};
  const auto front = line_.lower_bound(from);
  if (front == line_.end() || front->first.background != background) return nullptr;
  if (filter(front->second)) return &front->second;

  const Waiting* best = nullptr;
  size_t tried = 0;
  for (auto group = groups_.begin(); group != groups_.end();) {
    const auto head = group->second.lower_bound(from);
    if (head != group->second.end() && head->first.background == background &&
        head->second != &front->second && (best == nullptr || head->first < best->rank) &&
        filter(*head->second)) {
      best = head->second;
    }
    // Past the limit, each further model still has one try.
    group = ++tried < kMostGroupsTried ? std::next(group)
                                       : groups_.upper_bound({group->first.first, UINT64_MAX});
  }
  return best;
}

std::vector<const Waiting*> Backlog::batch_mates(const Step& step, Rank from, size_t most) const {
  std::vector<const Waiting*> mates;
  const auto group = groups_.find({step.model, step.batch_key});
  if (!step.batch_key || group == groups_.end()) return mates;
  mates.reserve(std::min(most, group->second.size()));
  for (auto mate = group->second.lower_bound(from);
       mate != group->second.end() && mates.size() < most; ++mate) {
    mates.push_back(mate->second);
  }
  return mates;
}

std::vector<const Waiting*> Backlog::steps(ModelId model) const {
  std::vector<const Waiting*> steps;
  for (auto group = groups_.lower_bound({model, std::nullopt});
       group != groups_.end() && group->first.first == model; ++group) {
    std::ranges::copy(group->second | std::views::values, std::back_inserter(steps));
  }
  std::ranges::sort(steps, {}, &Waiting::rank);
  return steps;
}

std::vector<const Waiting*> Backlog::heads(std::optional<ModelId> model) const {
  std::vector<const Waiting*> heads;
  for (auto group = groups_.lower_bound({model.value_or(ModelId{}), std::nullopt});
       group != groups_.end() && (!model || group->first.first == model); ++group) {
    const Members& members = group->second;
    const auto background = members.lower_bound({true, 0, Time::min()});
    if (background != members.begin()) heads.push_back(members.begin()->second);
    if (background != members.end()) heads.push_back(background->second);
  }
  return heads;
}

Backlog::Totals Backlog::totals(ModelId model) const {
  const auto found = totals_.find(model);
  return found == totals_.end() ? Totals{} : found->second;
}

bool Backlog::has_more_ahead_of(const Waiting& newcomer, Duration enough) const {
  if (urgent_work_ <= enough) return false;
  const auto end =
      line_.upper_bound({false, newcomer.rank.priority, newcomer.deadline, next_sequence_});
  if (end == first_background()) return true;
  Duration work{};
  for (auto step = line_.begin(); step != end && work <= enough; ++step)
    work += step->second.work();
  return work > enough;
}

size_t Backlog::count(const Waiting& waiting, int sign) {
  Totals& totals = totals_[waiting.step.model];
  totals.steps += sign;
  bytes_ = sign > 0 ? bytes_ + waiting.step.bytes : bytes_ - waiting.step.bytes;
  if (waiting.is_free) free_work_ += sign * waiting.work();
  if (waiting.rank.background) {
    totals.background_steps += sign;
    totals.background_work += sign * waiting.work();
    background_work_ += sign * waiting.work();
  } else {
    urgent_work_ += sign * waiting.work();
  }
  const size_t steps = totals.steps;
  // A thousand tenants could otherwise keep a million that say nothing.
  if (steps == 0 && totals_.size() > kFewTotals && totals.served_until <= virtual_now_) {
    totals_.erase(waiting.step.model);
  }
  return steps;
}

}  // namespace rateio::pool
