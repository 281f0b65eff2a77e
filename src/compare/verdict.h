// Holds a comparison to its thresholds.
#pragma once

#include <map>

#include "compare/comparison.h"

namespace rateio::compare {

struct Threshold {
  // One that starts with "--min" is a floor.
  std::string_view flag;
  std::string_view help;
  bool is_percent = false;
  // What the flag may be, and its default. 5% is 0.05.
  double least = 0;
  double most = 1;
  std::optional<double> usual;

  // As its flag is written: "5%", "0.99".
  std::string write(double value, int digits = 6) const;
};

inline constexpr auto kThresholds = std::to_array<Threshold>({
    {"--min-cosine", "The mean cosine of each output", false, -1, 1, 0.98},
    {"--min-worst-cosine", "The cosine of its worst vector", false, -1, 1, 0.8},
    {"--max-error", "Its |B - A| / |A|", true, 0, 1e4, 0.2},
    {"--max-difference", "Its largest difference in one number", false, 0, 1e30},
    {"--min-top1", "How often the top class or token is the same", true, 0, 1, 0.9},
    {"--min-equal", "How many elements that are no floats are equal", true, 0, 1, 0.99},
    {"--max-perplexity-rise", "B's perplexity over A's", true, -1, 1e4, 0.05},
    {"--max-kl", "The next token's mean KL divergence, in nats", false, 0, 1e3, 0.1},
    {"--max-slowdown", "B's p50 over A's", true, -1, 1e4},
    {"--max-memory-growth", "B's memory over A's", true, -1, 1e4},
});

// Those that were given, by flag. An absent value turns one off.
using Limits = std::map<std::string_view, std::optional<double>>;

struct Verdict {
  struct Failure {
    // A flag, or for what no flag allows: "finite", "shape" or "tokenizer".
    std::string_view check;
    std::string message;
  };

  std::vector<Failure> failures;
  // What the figures do not prove.
  std::vector<std::string> notes;
};

// A limit that was given fails if there is nothing to hold to it.
Verdict judge(const Comparison& comparison, const Limits& limits);

inline Bytes memory_of(const Profile& profile) {
  return profile.weights + profile.cache + profile.working;
}

}  // namespace rateio::compare
