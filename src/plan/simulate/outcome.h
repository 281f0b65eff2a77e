// What one run of one policy gave. Amounts are in cards: at the end of a fill, and for a replay the
// mean over the trace's own span.
#pragma once

#include <atomic>
#include <map>

#include "load/histogram.h"
#include "plan/simulate/stranding.h"

namespace rateio::plan::simulate {

// The part of a run that is done, for another thread to read.
using Progress = std::atomic<double>;

// Of all pods, a tenant's or a class's.
struct Tally {
  size_t pods = 0;
  size_t started = 0;
  double asked = 0;
  // What the pods are charged.
  double allocated = 0;
  // Only a tenant has this: its fair part of all that is allocated.
  double entitled = 0;
  // All of each pod's time in the queue, also after an eviction.
  load::Histogram waits;
  size_t evictions = 0;
  double lost_card_hours = 0;
};

struct Sample {
  // The part of the cards that has been asked for in a fill, and seconds in a replay.
  double at = 0;
  double allocated = 0;
  double stranded = 0;
  double waiting = 0;
};

struct Blocked {
  size_t pods = 0;
  // The first of them, and its reason.
  std::string pod;
  std::string text;
};

// Where a pod is, in words.
struct Spot {
  std::string node;
  // "0|1".
  std::string cards;
};

struct Relocation {
  // "node-7", or "card 2 of node-7".
  std::string frees;
  std::string pod;
  Spot from;
  Spot to;
};

struct Outcome {
  Tally all;
  std::vector<Tally> tenants;
  std::array<Tally, kClassCount> classes;
  Room room;
  std::vector<Sample> curve;
  // Why pods were not placed, or in a replay why they could not start on arriving.
  std::map<cluster::Blocker, Blocked> blocked;
  // By the clock on the wall.
  load::Histogram decisions;
  Duration took{0};

  // Of a fill. The first is for the moment when all the cards have been asked for.
  std::optional<double> allocated_at_capacity;
  double multi_card_asked = 0;
  double multi_card_allocated = 0;
  // By pod. The node is empty for one that was not placed.
  std::vector<Spot> spots;
  std::vector<Relocation> moves;

  // Of a replay.
  std::map<cluster::Cause, size_t> evictions;
  Duration last_end{0};

  // The three that a pod counts in.
  std::array<Tally*, 3> tallies_of(const cluster::Pod& pod) {
    return {&all, &tenants[index_of(pod.tenant)], &classes[index_of(pod.rank)]};
  }
  void note(const cluster::Pod& pod, size_t pods, cluster::Reason reason) {
    Blocked& same = blocked[reason.blocker];
    if (same.pods == 0) same = {0, pod.name, std::move(reason.text)};
    same.pods += pods;
  }
};

}  // namespace rateio::plan::simulate
