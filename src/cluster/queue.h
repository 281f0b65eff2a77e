// The jobs that wait, and the order in which they are tried.
#pragma once

#include <map>
#include <set>

#include "cluster/ledger.h"

namespace rateio::cluster {

class Queue {
 public:
  // The job must not change between the two. remove() takes one that is not queued too.
  void add(Job& job);
  void remove(const Job& job);

  bool empty() const { return places_.empty(); }
  // The earliest time after `after` since which a job at the head of its line has waited.
  std::optional<Time> next_since(Time after) const;

 private:
  friend class Round;

  // Jobs that differ only in their age stand in one line. If its first cannot start, none can.
  struct Key {
    TenantId tenant;
    Precedence precedence;
    // Of each waiting pod. Lists of nodes count by their address, so nothing may follow from the
    // order of the lines.
    std::vector<
        std::tuple<Ask, std::shared_ptr<const std::vector<NodeId>>, std::optional<Duration>>>
        needs;

    friend auto operator<=>(const Key&, const Key&) = default;
  };
  using Line = std::map<std::pair<Time, uint64_t>, Job*>;
  using Lines = std::map<Key, Line>;

  Lines lines_;
  std::map<uint64_t, Lines::iterator> places_;
};

// One walk through the queue: by class; then the tenant that borrows the least for its weight; then
// by priority and age. While it lasts, the queue may lose only the job that next() gave last.
class Round {
 public:
  Round(const Queue& queue, const Usage& usage);

  // Null at the end. Unless the last job has left the queue, the rest of its line is passed over.
  Job* next();

 private:
  struct Head {
    Precedence precedence;
    Time since;
    uint64_t id;
    Job* job;
    // Null if the job is the last of its line.
    const Queue::Line* line;

    bool operator<(const Head& other) const {
      return std::tie(precedence, since, id) < std::tie(other.precedence, other.since, other.id);
    }
  };

  void add_head(const Queue::Line& line);

  const Queue& queue_;
  const Usage& usage_;
  // No set is empty.
  std::map<TenantId, std::set<Head>> heads_;
  std::optional<Head> last_;
};

}  // namespace rateio::cluster
