#include "pool/backlog.h"

#include <ranges>

namespace rateio::pool {
namespace {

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
    const Totals model = totals(waiting.step.model);
    rank.at = std::max(virtual_now_,
                       model.background_steps > 0 ? model.queued_until : model.served_until);
  }
  rank.sequence = next_sequence_++;
  insert(waiting);
  if (rank.background) totals_[index_of(waiting.step.model)].queued_until = virtual_end(waiting);
}

void Backlog::insert(const Waiting& waiting) {
  const Rank& rank = waiting.rank;
  const Waiting& added = line_.emplace_hint(line_.end(), rank, waiting)->second;
  if (const auto key = added.step.batch_key)
    batches_[{added.step.model, *key}].emplace(rank, &added);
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
  if (const auto key = removed.step.batch_key) {
    const auto batch = batches_.find({removed.step.model, *key});
    batch->second.erase(removed.rank);
    if (batch->second.empty()) batches_.erase(batch);
  }
  line_.erase(removed.rank);
  return removed;
}

Waiting Backlog::take(const Waiting& waiting, bool leads) {
  if (waiting.rank.background) {
    if (leads) virtual_now_ = std::max(virtual_now_, waiting.rank.at);
    totals_[index_of(waiting.step.model)].served_until = virtual_end(waiting);
  }
  return remove(waiting);
}

void Backlog::remove(RequestId request) {
  for (auto entry = by_request_.find(request); entry != by_request_.end();
       entry = by_request_.find(request)) {
    remove(*entry->second);
  }
}

void Backlog::demote(const Waiting& waiting) {
  Waiting demoted = remove(waiting);
  demoted.rank.background = true;
  add(demoted);
}

void Backlog::reprice(ModelId model, const std::function<Duration(const Step&)>& cost) {
  std::vector<Waiting> steps;
  for (auto entry = line_.begin(); entry != line_.end();) {
    const Waiting& waiting = (entry++)->second;
    if (waiting.step.model == model) steps.push_back(remove(waiting));
  }
  for (Waiting& waiting : steps) {
    waiting.cost = cost(waiting.step);
    add(waiting);
  }
}

const Waiting* Backlog::first_late() const {
  return late_.empty() ? nullptr : &line_.at(*late_.begin());
}

std::vector<const Waiting*> Backlog::batch_mates(const Waiting& waiting, size_t most) const {
  if (!waiting.step.batch_key) return {&waiting};
  const auto& batch = batches_.at({waiting.step.model, *waiting.step.batch_key});
  std::vector<const Waiting*> mates;
  mates.reserve(std::min(most, batch.size()));
  for (auto mate = batch.find(waiting.rank); mate != batch.end() && mates.size() < most; ++mate) {
    mates.push_back(mate->second);
  }
  return mates;
}

Bytes Backlog::bytes(TenantId tenant) const {
  return index_of(tenant) < bytes_.size() ? bytes_[index_of(tenant)] : Bytes{};
}

Backlog::Totals Backlog::totals(ModelId model) const {
  return index_of(model) < totals_.size() ? totals_[index_of(model)] : Totals{};
}

Duration Backlog::work_due_by(Time deadline, Duration enough) const {
  const auto end = line_.upper_bound({false, deadline, next_sequence_});
  if (end == first_background()) return urgent_work_;
  Duration work{};
  for (auto step = line_.begin(); step != end && work <= enough; ++step) work += step->second.cost;
  return work;
}

void Backlog::count(const Waiting& waiting, int sign) {
  const size_t model = index_of(waiting.step.model);
  if (model >= totals_.size()) totals_.resize(model + 1);
  Totals& totals = totals_[model];
  totals.steps += sign;
  if (index_of(waiting.tenant) >= bytes_.size()) bytes_.resize(index_of(waiting.tenant) + 1);
  Bytes& bytes = bytes_[index_of(waiting.tenant)];
  bytes = sign > 0 ? bytes + waiting.step.bytes : bytes - waiting.step.bytes;
  if (waiting.rank.background) {
    totals.background_steps += sign;
    totals.background_work += sign * waiting.cost;
  } else {
    urgent_work_ += sign * waiting.cost;
  }
}

}  // namespace rateio::pool
