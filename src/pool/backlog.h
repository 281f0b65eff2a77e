#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "pool/events.h"

namespace rateio::pool {

// A step's place in line; the lowest goes first.
struct Rank {
  // It has no deadline, or can no longer meet it. Such steps go last.
  bool background = false;
  // The deadline. In the background, a start on a virtual clock by which models take equal turns.
  Time at;
  uint64_t sequence = 0;

  friend auto operator<=>(const Rank&, const Rank&) = default;
};

struct Waiting {
  RequestId request{};
  TenantId tenant{};
  Step step;
  Time arrived;
  Time deadline = kNever;
  Time expiry = kNever;
  bool sheddable = false;
  // Lane time that it will take as part of a well-filled batch.
  Duration cost{};
  Rank rank;
};

// The steps that wait for a lane, in order, with running totals. A pointer to a step is valid until
// that step is removed or demoted.
class Backlog {
 public:
  using Line = std::map<Rank, Waiting>;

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

  // Sets the step's rank, but for `rank.background`.
  void add(Waiting waiting);
  Waiting remove(const Waiting& waiting);
  // Removes a step in order to run it. `leads` says that the run is built around it.
  Waiting take(const Waiting& waiting, bool leads);
  void remove(RequestId request);
  void demote(const Waiting& waiting);
  void reprice(ModelId model, const std::function<Duration(const Step&)>& cost);

  const Line& line() const { return line_; }
  Line::const_iterator first_background() const { return line_.lower_bound({true, Time::min()}); }
  // The first sheddable step in the background, or null.
  const Waiting* first_late() const;

  // `waiting` and the steps after it that may share its run, in order: `most` in all, at most.
  std::vector<const Waiting*> batch_mates(const Waiting& waiting, size_t most) const;

  size_t size() const { return line_.size(); }
  Bytes bytes(TenantId tenant) const;
  Totals totals(ModelId model) const;
  // The cost of the steps that can still be on time.
  Duration urgent_work() const { return urgent_work_; }
  // The same for those due no later than `deadline`. It stops counting once past `enough`.
  Duration work_due_by(Time deadline, Duration enough) const;

 private:
  using BatchKey = std::pair<ModelId, uint64_t>;

  void insert(const Waiting& waiting);
  // Adds a step to the totals, or with -1 takes it out.
  void count(const Waiting& waiting, int sign);

  Line line_;
  // Each of these indexes line_.
  std::map<BatchKey, std::map<Rank, const Waiting*>> batches_;
  std::unordered_multimap<RequestId, const Waiting*> by_request_;
  std::set<Rank> late_;

  std::vector<Totals> totals_;
  Duration urgent_work_{};
  std::vector<Bytes> bytes_;  // By tenant.
  Time virtual_now_;
  uint64_t next_sequence_ = 0;
};

}  // namespace rateio::pool
