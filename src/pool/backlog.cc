#include "pool/backlog.h"

#include <ranges>

namespace rateio::pool {
namespace {

// How many groups one search tries, which keeps its cost flat however many shapes clients send.
constexpr size_t kMostGroupsTried = 256;

Time virtual_end(const Waiting& waiting) {
  return waiting.rank.at + std::max(waiting.cost, Duration(1));
}

}  // namespace

Backlog::Backlog(const Backlog& other)
    : virtual_now_(other.virtual_now_), next_sequence_(other.next_sequence_) {
  for (const Waiting& waiting : other.line_ | std::views::values) insert(waiting);
  totals_ = other.totals_;
}

void Backlog::add(Waiting waiting) {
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
  insert(waiting);
}

void Backlog::insert(const Waiting& waiting) {
  const Rank& rank = waiting.rank;
  const Waiting& added = line_.emplace_hint(line_.end(), rank, waiting)->second;
  auto& group = groups_[{added.step.model, added.step.batch_key}];
  group.emplace_hint(group.end(), rank, &added);
  by_request_.emplace(added.request, &added);
  if (rank.background && added.sheddable) late_.insert(rank);
  count(added, +1);
}

Waiting Backlog::remove(const Waiting& waiting) {
  const Waiting removed = waiting;
  count(removed, -1);
  late_.erase(removed.rank);
  auto entry = by_request_.equal_range(removed.request).first;
  while (entry->second != &waiting) ++entry;
  by_request_.erase(entry);
  const auto group = groups_.find({removed.step.model, removed.step.batch_key});
  group->second.erase(removed.rank);
  if (group->second.empty()) groups_.erase(group);
  line_.erase(removed.rank);
  return removed;
}

Waiting Backlog::take(const Waiting& waiting, bool leads) {
  if (waiting.rank.background) {
    if (leads) virtual_now_ = std::max(virtual_now_, waiting.rank.at);
    totals_[waiting.step.model].served_until = virtual_end(waiting);
  }
  return remove(waiting);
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

Backlog::Totals Backlog::totals(ModelId model) const {
  const auto found = totals_.find(model);
  return found == totals_.end() ? Totals{} : found->second;
}

Duration Backlog::work_ahead_of(const Waiting& newcomer, Duration enough) const {
  const auto end =
      line_.upper_bound({false, newcomer.rank.priority, newcomer.deadline, next_sequence_});
  if (end == first_background()) return urgent_work_;
  Duration work{};
  for (auto step = line_.begin(); step != end && work <= enough; ++step)
    work += step->second.work();
  return work;
}

void Backlog::count(const Waiting& waiting, int sign) {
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
}

}  // namespace rateio::pool
