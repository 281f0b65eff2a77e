#include "cluster/queue.h"

namespace rateio::cluster {

void Queue::add(Job& job) {
  Key key{job.first().tenant, precedence_of(job.first())};
  for (const Entry* entry : job.in(State::kWaiting)) {
    const Pod& pod = entry->pod;
    key.needs.emplace_back(pod.ask, pod.nodes, pod.run_limit);
  }
  const auto line = lines_.try_emplace(std::move(key)).first;
  line->second[{job.since, job.id}] = &job;
  places_[job.id] = line;
}

void Queue::remove(const Job& job) {
  const auto place = places_.find(job.id);
  if (place == places_.end()) return;
  Line& line = place->second->second;
  line.erase({job.since, job.id});
  if (line.empty()) lines_.erase(place->second);
  places_.erase(place);
}

std::optional<Time> Queue::next_since(Time after) const {
  std::optional<Time> next;
  for (const auto& [key, line] : lines_) {
    const Time since = line.begin()->first.first;
    if (since > after && (!next || since < *next)) next = since;
  }
  return next;
}

Round::Round(const Queue& queue, const Usage& usage) : queue_(queue), usage_(usage) {
  for (const auto& [key, line] : queue.lines_) add_head(line);
}

void Round::add_head(const Queue::Line& line) {
  Job* job = line.begin()->second;
  heads_[job->first().tenant].insert(
      {precedence_of(job->first()), job->since, job->id, job, line.size() > 1 ? &line : nullptr});
}

Job* Round::next() {
  if (last_ && last_->line && !queue_.places_.contains(last_->id)) add_head(*last_->line);
  last_.reset();
  if (heads_.empty()) return nullptr;
  auto best = heads_.begin();
  for (auto other = std::next(best); other != heads_.end(); ++other) {
    const Head& a = *other->second.begin();
    const Head& b = *best->second.begin();
    std::weak_ordering order = a.precedence.first <=> b.precedence.first;
    if (std::is_eq(order)) order = usage_.compare_borrowing(other->first, best->first);
    if (std::is_eq(order) ? a < b : std::is_lt(order)) best = other;
  }
  last_ = best->second.extract(best->second.begin()).value();
  if (best->second.empty()) heads_.erase(best);
  return last_->job;
}

}  // namespace rateio::cluster
