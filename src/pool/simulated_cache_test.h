// A worker's side of one copy of a language model, for the simulation. It checks that the pool
// never asks more of the cache than that has.
#pragma once

#include <gtest/gtest.h>

#include <map>

#include "pool/actions.h"
#include "pool/events.h"

namespace rateio::pool {

// A request to a language model.
struct Prompting {
  uint32_t prompt = 16;
  uint32_t output = 16;
  uint32_t sequences = 1;
  bool embeds = false;
};

class SimulatedCache {
 public:
  explicit SimulatedCache(const Capacity& capacity = {}) : capacity_(capacity) {}

  size_t parks = 0;
  size_t drops = 0;

  void begin(const Departures& departures) {
    EXPECT_FALSE(std::exchange(is_busy_, true)) << "two runs of one copy";
    for (const SequenceId id : departures.ended) sequences_.erase(id);
    for (const SequenceId id : departures.parked) {
      if (!sequences_.contains(id)) continue;
      sequences_[id].is_seated = false;
      ++parks;
    }
    for (const SequenceId id : departures.dropped) {
      if (!sequences_.contains(id)) continue;
      sequences_[id].is_seated = false;
      sequences_[id].held = 0;
      ++drops;
    }
  }

  void seat(const StartRun::Member& member, const Prompting& asked) {
    const uint32_t most = std::min(asked.prompt + asked.output, member.most_tokens);
    Sequence& own =
        sequences_.try_emplace({member.request, member.tag}, asked.prompt, most).first->second;
    own.is_seated = true;
    EXPECT_GE(member.tokens, 1U);
    EXPECT_LE(member.tokens, own.tokens - own.held);
    EXPECT_TRUE(!capacity_.reads_whole || member.tokens == own.tokens);
  }

  StepResult::Fed feed(const StartRun::Member& member, bool embeds, bool is_cancelled) {
    is_busy_ = false;
    Sequence& own = sequences_.at({member.request, member.tag});
    StepResult::Fed fed{is_cancelled ? 0 : member.tokens};
    own.held += fed.tokens;
    expect_to_fit();
    fed.has_gained = own.held == own.tokens && !embeds;
    if (fed.has_gained) ++own.tokens;
    fed.has_ended = fed.has_gained ? own.tokens >= own.most : own.held == own.tokens;
    fed.pending = own.tokens - own.held;
    if (fed.has_ended) sequences_.erase({member.request, member.tag});
    return fed;
  }

 private:
  struct Sequence {
    uint32_t tokens = 0;
    uint32_t most = 0;
    uint32_t held = 0;
    bool is_seated = true;
  };

  void expect_to_fit() const {
    uint32_t cells = 0;
    uint32_t seats = 0;
    for (const auto& [id, sequence] : sequences_) {
      cells += sequence.is_seated ? sequence.held : 0;
      seats += sequence.is_seated ? 1 : 0;
    }
    EXPECT_LE(cells, capacity_.cells);
    EXPECT_LE(seats, capacity_.seats);
  }

  Capacity capacity_;
  std::map<SequenceId, Sequence> sequences_;
  bool is_busy_ = false;
};

}  // namespace rateio::pool
