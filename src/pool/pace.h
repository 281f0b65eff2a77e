#pragma once

#include <map>

#include "pool/events.h"
#include "pool/predictor.h"

namespace rateio::pool {

// The tokens of one run of feeds.
struct Tokens {
  uint32_t count = 0;
  // Over all of them, the tokens that each attends to.
  double attended = 0;

  // With the first `more` of a feed's.
  Tokens with(const Step& feed, uint32_t more) const {
    return {count + more, attended + more * (feed.position + more / 2.0)};
  }
};

// Learns how long a language model's runs take on one device, by their tokens and their lanes.
// Until it has seen a run, it predicts zero.
class Pace {
 public:
  void fit(const Capacity& capacity) { capacity_ = capacity; }
  void observe(Tokens tokens, uint32_t lanes, Duration took);
  bool is_known() const { return !by_lanes_.empty(); }

  // As in Predictor.
  Duration typical(Tokens tokens, uint32_t lanes) const { return predict(tokens, lanes, false); }
  Duration promise(Tokens tokens, uint32_t lanes) const { return predict(tokens, lanes, true); }
  // Those of the latest run.
  uint32_t usual_lanes() const { return usual_lanes_; }
  // All of a feed's tokens, with nothing beside them.
  Duration alone(const Step& feed) const;
  // What each of a feed's tokens counts for in the bill of a run.
  uint64_t weight_of_token(const Step& feed) const;

 private:
  double slowdown(Tokens tokens) const;
  Duration predict(Tokens tokens, uint32_t lanes, bool is_promise) const;

  Capacity capacity_;
  // For tokens at the start of a sequence.
  std::map<uint32_t, Predictor> by_lanes_;
  uint32_t usual_lanes_ = 1;
};

}  // namespace rateio::pool
