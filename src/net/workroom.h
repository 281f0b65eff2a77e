#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "net/party.h"

namespace rateio::net {

// Threads for the inflating, decoding and encoding that would hold up an event loop. Parties take
// turns, and one thread is beyond the reach of any one of them. For any thread, but a new thread
// has the priority and the cores of whoever posts.
class Workroom {
 public:
  static constexpr size_t kMostPacked = 128;

  struct Job {
    Party party{};
    // The bytes that it works on, by which its memory is bounded.
    size_t weight = 0;
    // It inflates a body, so the size of what waits says nothing of the wait.
    bool is_packed = false;
    // Must not throw.
    std::move_only_function<void()> run;
  };

  // What runs at once weighs up to `most_weight` for one party, or else is one job, and about twice
  // that for all. Threads start as they are needed.
  Workroom(unsigned threads_each, size_t most_weight)
      : threads_each_(threads_each), most_weight_(most_weight) {}
  ~Workroom() { stop(); }

  // False if it is packed, and so are kMostPacked of its party that wait. The caller bounds others.
  bool post(Job job);

  // Waits for what runs. What waits, or is posted later, never runs.
  void stop();

 private:
  struct Line {
    Party party{};
    std::deque<Job> waiting;
    size_t packed = 0;
    unsigned running = 0;
    size_t weight = 0;
  };

  bool may_start(const Line& line) const;
  void work();

  const unsigned threads_each_;
  const size_t most_weight_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // Of the parties that have work, in the order of their turns.
  std::list<Line> lines_;
  size_t weight_ = 0;
  size_t jobs_ = 0;
  bool is_stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace rateio::net
