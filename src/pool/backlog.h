#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "pool/spare_node.h"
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

  // What a step's coming or going means to the indexes that others keep.
  struct Change {
    Rank rank;
    // No other step is for its model.
    bool is_alone = false;
    // It is a *head*: the first urgent, or the first background step of those that could share a
    // run. Without it, `next` is.
    bool is_head = false;
    std::optional<Rank> next;
  };

  Backlog() = default;
  // A copy indexes its own steps, so that a future can be tried on a copy of the pool.
  Backlog(const Backlog& other);
  Backlog& operator=(const Backlog&) = delete;

  // Sets `rank.at` and `rank.sequence`.
  Change add(Waiting waiting);
  Change remove(const Waiting& waiting);
  // Before a step is removed in order to run it. `leads` says that the run is built around it.
  void note_run(const Waiting& waiting, bool leads);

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
  // The first urgent or background step that passes. Only heads are tried.
  const Waiting* first(bool background, const Filter& filter) const;

  // Those that may share a run with `step`, from `from` on, in order: `most` at most.
  std::vector<const Waiting*> batch_mates(const Step& step, Rank from, size_t most) const;

  // Those for one model, in order.
  std::vector<const Waiting*> steps(ModelId model) const;
  // Of one model, or of all.
  std::vector<const Waiting*> heads(std::optional<ModelId> model = {}) const;

  size_t size() const { return line_.size(); }
  // How many kinds of step it has that could not share a run.
  size_t groups() const { return groups_.size(); }
  bool has_late_steps() const { return !late_.empty(); }
  Bytes bytes() const { return bytes_; }
  Totals totals(ModelId model) const;
  Duration urgent_work() const { return urgent_work_; }
  Duration background_work() const { return background_work_; }
  // The part of both that counts against no quota.
  Duration free_work() const { return free_work_; }
  // Whether the steps that an urgent newcomer would follow cost more than `enough`.
  bool has_more_ahead_of(const Waiting& newcomer, Duration enough) const;

 private:
  // Steps with no key are grouped too, though each runs alone.
  using Group = std::pair<ModelId, std::optional<uint64_t>>;

  using Members = std::map<Rank, const Waiting*>;
  using Groups = std::map<Group, Members>;
  using ByRequest = std::unordered_multimap<RequestId, const Waiting*>;

  Change insert(const Waiting& waiting);
  static Change change_at(const Members& group, Members::const_iterator member);
  // Adds a step to the totals, or with -1 takes it out. Returns how many its model then has.
  size_t count(const Waiting& waiting, int sign);

  Line line_;
  // Each of these indexes line_.
  Groups groups_;
  ByRequest by_request_;
  std::set<Rank> late_;
  SpareNode<Line> spare_step_;
  SpareNode<Groups> spare_group_;
  SpareNode<Members> spare_member_;
  SpareNode<ByRequest> spare_request_;

  std::unordered_map<ModelId, Totals> totals_;
  Duration urgent_work_{};
  Duration background_work_{};
  Duration free_work_{};
  Bytes bytes_;
  Time virtual_now_;
  uint64_t next_sequence_ = 0;
};

}  // namespace rateio::pool
