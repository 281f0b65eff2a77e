#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "pool/waiting.h"

namespace rateio::pool {

// One tenant's steps of one class that wait for a lane, in order, with running totals. A pointer to
// a step is valid until that step is removed.
class Backlog {
 public:
  using Line = std::map<Rank, Waiting>;
  using Filter = std::function<bool(const Waiting&)>;

  struct Totals {
    size_t steps = 0;
    size_t background_steps = 0;
    Duration background_work{};
    // On the virtual clock: where the model's waiting steps end, and where those that ran did.
    Time queued_until;
    Time served_until;
  };

  Backlog() = default;
  // A copy indexes its own steps, so that a future can be tried on a copy of the pool.
  Backlog(const Backlog& other);
  Backlog& operator=(const Backlog&) = delete;

  // Sets `rank.at` and `rank.sequence`.
  void add(Waiting waiting);
  Waiting remove(const Waiting& waiting);
  // Removes a step in order to run it. `leads` says that the run is built around it.
  Waiting take(const Waiting& waiting, bool leads);

  const Line& line() const { return line_; }
  Line::const_iterator first_background() const {
    return line_.lower_bound({true, 0, Time::min()});
  }

  // Each of these is null where there is no such step.
  const Waiting* find(RequestId request) const;
  const Waiting* find(SequenceId sequence) const;
  // The urgent step with the earliest deadline, whatever its priority.
  const Waiting* earliest() const;
  // The first sheddable step in the background.
  const Waiting* first_late() const;
  // The first urgent or background step that passes. Of those that could share a run, only the
  // first is tried.
  const Waiting* first(bool background, const Filter& filter) const;

  // Those that may share a run with `step`, from `from` on, in order: `most` at most.
  std::vector<const Waiting*> batch_mates(const Step& step, Rank from, size_t most) const;

  size_t size() const { return line_.size(); }
  Bytes bytes() const { return bytes_; }
  Totals totals(ModelId model) const;
  Duration urgent_work() const { return urgent_work_; }
  Duration background_work() const { return background_work_; }
  // The part of both that counts against no quota.
  Duration free_work() const { return free_work_; }
  // The cost of the steps that an urgent newcomer would follow. It stops counting past `enough`.
  Duration work_ahead_of(const Waiting& newcomer, Duration enough) const;

 private:
  // Steps with no key are grouped too, though each runs alone.
  using Group = std::pair<ModelId, std::optional<uint64_t>>;

  void insert(const Waiting& waiting);
  // Adds a step to the totals, or with -1 takes it out.
  void count(const Waiting& waiting, int sign);

  Line line_;
  // Each of these indexes line_.
  std::map<Group, std::map<Rank, const Waiting*>> groups_;
  std::unordered_multimap<RequestId, const Waiting*> by_request_;
  std::set<Rank> late_;

  std::unordered_map<ModelId, Totals> totals_;
  Duration urgent_work_{};
  Duration background_work_{};
  Duration free_work_{};
  Bytes bytes_;
  Time virtual_now_;
  uint64_t next_sequence_ = 0;
};

}  // namespace rateio::pool
