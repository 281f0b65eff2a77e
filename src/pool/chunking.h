// Which sequences share a language model's next run, and how much of each prompt. Stateless.
#pragma once

#include <span>

#include "pool/pace.h"
#include "pool/waiting.h"

namespace rateio::pool {

// For a run of prompts alone, where others may soon want the copy, or it may soon have more lanes.
inline constexpr Duration kLongestAmongOthers = std::chrono::milliseconds(500);

// On cores, ggml computes attention in tiles for a run of at least this many tokens. Far into a
// prompt, a token of a shorter run can cost five times as much.
inline constexpr uint32_t kTokensInATile = 64;

// One tenant's feeds.
struct Claim {
  TenantId tenant{};
  // It has had much more than the tenant that is owed the run.
  bool is_ahead = false;
  std::vector<const Waiting*> feeds;
};

struct ChunkLimits {
  Time now;
  Capacity capacity;
  uint32_t lanes = 1;
  std::optional<Duration> next_token;
  // What others may add to the run.
  Duration disturbance{};
  // For a run of prompts alone, and for any run, whatever its own sequences could bear.
  Duration longest_alone = kLongestDuration;
  Duration longest = kLongestDuration;
  // A lone prompt is not cut into shorter pieces than this for the sake of `longest_alone`.
  uint32_t least_alone = 0;
};

struct Chunk {
  std::vector<const Waiting*> feeds;
  // For each.
  std::vector<uint32_t> tokens;
  Tokens all;
  // Tenants that are ahead, and joined only to keep a deadline that it cost nobody to keep.
  std::vector<TenantId> riders;
};

// `claims` are in turn, and the first is not ahead. It takes at least one token.
Chunk plan_chunk(std::span<const Claim> claims, const Pace& pace, const ChunkLimits& limits);

// A prompt's place among its tenant's. Short ones go first, but never for ever.
Time turn_of_prompt(const Waiting& prompt, const Pace& pace);

// How many sequences can each get a token within `next_token`, and leave prompts some of the time.
uint32_t seats_within(Duration next_token, const Pace& pace, Tokens running, uint32_t most);

}  // namespace rateio::pool
