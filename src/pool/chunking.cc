#include "pool/chunking.h"

#include <algorithm>
#include <functional>
#include <ranges>

namespace rateio::pool {
namespace {

// With no SLO to go by, a stream waits for a prompt no longer than either of these.
constexpr int kLongestGapInSteps = 8;
constexpr Duration kLongestGap = std::chrono::milliseconds(250);

// Of the time to the next deadline; the rest is for what no estimate covers.
constexpr double kPartPlanned = 0.9;
// Of a run, for prompts that would otherwise never be read.
constexpr double kPartForPrompts = 0.25;
constexpr double kNearlyFree = 1.25;

// Nothing can be promised before the first run, so learn from a short one.
constexpr uint32_t kFirstTokens = 8;
// A prompt is passed by those that come up to this many times its own length later.
constexpr int kPatienceOfAPrompt = 4;
constexpr uint64_t kMuchLonger = 2;
// Beyond this, a choice waits for its sibling's prompt in order to reuse it.
constexpr uint32_t kShortPrompt = 16;

bool is_decode(const Waiting* feed) { return feed->step.kind == Step::Kind::kDecode; }

class Planner {
 public:
  Planner(std::span<const Claim> claims, const Pace& pace, const ChunkLimits& limits)
      : claims_(claims), pace_(pace), limits_(limits), budget_(budget()) {}

  Chunk plan() {
    const auto has_prompts = [](const Claim& claim) {
      return !claim.is_ahead && !std::ranges::all_of(claim.feeds, is_decode);
    };
    const bool prompts_wait = std::ranges::any_of(claims_, has_prompts);
    const Duration for_decodes = scaled(budget_, prompts_wait ? 1 - kPartForPrompts : 1);
    for (const Claim& claim : claims_) {
      if (!claim.is_ahead) add_decodes(claim, for_decodes);
    }
    const Duration for_all = std::min(
        limits_.longest, std::max(budget_, promise(chunk_.all) + scaled(budget_, kPartForPrompts)));
    for (const Claim& claim : claims_) {
      if (!claim.is_ahead) add_prompts(claim, for_all);
    }
    const Duration free = scaled(typical(chunk_.all), kNearlyFree);
    const bool has_served_all = !prompts_wait && !has_left_out_;
    for (const Claim& claim : claims_) {
      if (claim.is_ahead) let_ride(claim, free, has_served_all);
    }
    return std::move(chunk_);
  }

 private:
  Duration typical(Tokens tokens) const { return pace_.typical(tokens, limits_.lanes); }
  Duration promise(Tokens tokens) const { return pace_.promise(tokens, limits_.lanes); }

  static Tokens with_decodes(Tokens tokens, const Claim& claim) {
    for (const Waiting* feed : claim.feeds | std::views::filter(is_decode)) {
      tokens = tokens.with(feed->step, 1);
    }
    return tokens;
  }

  // How long the run may take.
  Duration budget() const {
    Tokens decodes;
    Duration left = limits_.next_token.value_or(kLongestDuration);
    for (const Claim& claim : claims_) {
      decodes = with_decodes(decodes, claim);
      for (const Waiting* feed : claim.feeds | std::views::filter(is_decode)) {
        // One that is late already has no say.
        if (feed->deadline != kNever && feed->deadline >= limits_.now + 2 * feed->alone) {
          left = std::min(left, feed->deadline - limits_.now);
        }
      }
    }
    if (decodes.count == 0) return std::min(limits_.longest, limits_.longest_alone);
    const Duration unasked =
        std::max({kLongestGap, kLongestGapInSteps * typical({1}), 2 * promise(decodes)});
    const Duration planned = std::max(left / 2, scaled(left, kPartPlanned) - limits_.disturbance);
    return std::min(limits_.longest, limits_.next_token ? planned : unasked);
  }

  void add(const Waiting& feed, uint32_t tokens) {
    chunk_.feeds.push_back(&feed);
    chunk_.tokens.push_back(tokens);
    chunk_.all = chunk_.all.with(feed.step, tokens);
  }

  // Those that have waited longest go first.
  void add_decodes(const Claim& claim, Duration allowed) {
    std::vector<const Waiting*> decodes;
    std::ranges::copy_if(claim.feeds, std::back_inserter(decodes), is_decode);
    std::ranges::stable_sort(decodes, {}, &Waiting::arrived);
    // Halving a tenant's own batch would only make each of its streams wait for two runs.
    if (chunk_.feeds.empty()) allowed = limits_.longest;
    const Duration free =
        scaled(promise(chunk_.all.count > 0 ? chunk_.all : Tokens{1}), kNearlyFree);
    for (const Waiting* feed : decodes) {
      const Tokens grown = chunk_.all.with(feed->step, 1);
      const bool fits =
          grown.count <= limits_.capacity.chunk && promise(grown) <= std::max(allowed, free);
      if (!fits && !chunk_.feeds.empty()) {
        has_left_out_ = true;
        return;
      }
      add(*feed, 1);
    }
  }

  void add_prompts(const Claim& claim, Duration allowed) {
    std::vector<const Waiting*> prompts;
    std::ranges::copy_if(claim.feeds, std::back_inserter(prompts), std::not_fn(is_decode));
    std::ranges::stable_sort(prompts, {}, [&](const Waiting* prompt) {
      return std::pair(prompt->rank.priority, turn_of_prompt(*prompt, pace_));
    });
    for (const Waiting* prompt : prompts) {
      const auto is_its_sibling = [&](const Waiting* other) {
        return other->request == prompt->request && !is_decode(other);
      };
      if (prompt->step.kind == Step::Kind::kPrompt && prompt->step.rows > kShortPrompt &&
          std::ranges::any_of(chunk_.feeds, is_its_sibling)) {
        continue;
      }
      // A first token does not wait for much longer prompts.
      const bool is_much_longer = has_prompt_ && prompt->step.rows > kMuchLonger * shortest_;
      const uint32_t tokens =
          tokens_that_fit(prompt->step, is_much_longer ? std::min(allowed, patience_) : allowed);
      if (tokens > 0) add(*prompt, tokens);
      has_prompt_ = has_prompt_ || tokens > 0;
      if (tokens < prompt->step.rows) return;
      if (limits_.capacity.reads_whole) continue;
      shortest_ = std::min<uint64_t>(shortest_, tokens);
      patience_ = std::min(patience_, std::max(kLongestGap, 2 * promise(chunk_.all)));
      if (!prompt->rank.background) room_ = std::min(room_, prompt->deadline - limits_.now);
    }
  }

  uint32_t tokens_that_fit(const Step& prompt, Duration allowed) const {
    allowed = std::min(allowed, room_);
    const uint32_t room = limits_.capacity.chunk - chunk_.all.count;
    const auto fits = [&](uint32_t tokens) {
      const Tokens grown = chunk_.all.with(prompt, tokens);
      return pace_.is_known() ? promise(grown) <= allowed : grown.count <= kFirstTokens;
    };
    if (limits_.capacity.reads_whole) {
      return !has_prompt_ || (prompt.rows <= room && fits(prompt.rows)) ? prompt.rows : 0;
    }
    // Times do not rise evenly: a larger batch may get a quicker kernel.
    uint32_t tokens = std::min(prompt.rows, room);
    while (tokens > 0 && !fits(tokens)) tokens -= 1 + tokens / 16;
    if (has_prompt_) return tokens;
    return std::min(without_slivers(prompt, std::max(tokens, 1U)), room);
  }

  // Short runs would also teach the pace that prompts are slow, and so get ever shorter.
  uint32_t without_slivers(const Step& prompt, uint32_t tokens) const {
    if (chunk_.all.count > 0 || !pace_.is_known() || tokens >= prompt.rows) return tokens;
    const uint32_t least = limits_.least_alone;
    const uint32_t better =
        prompt.rows < 2 * least ? prompt.rows : std::clamp(tokens, least, prompt.rows - least);
    const bool fits = better <= tokens || promise(Tokens{}.with(prompt, better)) <= limits_.longest;
    return fits ? better : tokens;
  }

  void let_ride(const Claim& claim, Duration free, bool has_served_all) {
    const Tokens grown = with_decodes(chunk_.all, claim);
    if (grown.count == chunk_.all.count || grown.count > limits_.capacity.chunk) return;
    if (typical(grown) > free || promise(grown) > std::max(budget_, promise(chunk_.all))) {
      const Time after_next = limits_.now + promise(chunk_.all) + promise(grown);
      const auto cannot_wait = [&](const Waiting* feed) {
        return is_decode(feed) && feed->deadline < after_next;
      };
      if (!has_served_all || promise(grown) > budget_ ||
          std::ranges::none_of(claim.feeds, cannot_wait)) {
        return;
      }
      chunk_.riders.push_back(claim.tenant);
    }
    for (const Waiting* feed : claim.feeds | std::views::filter(is_decode)) add(*feed, 1);
  }

  std::span<const Claim> claims_;
  const Pace& pace_;
  const ChunkLimits& limits_;
  const Duration budget_;
  // For the sake of the prompts that this run finishes.
  Duration room_ = kLongestDuration;
  Duration patience_ = kLongestDuration;
  uint64_t shortest_ = UINT32_MAX;
  Chunk chunk_;
  bool has_prompt_ = false;
  bool has_left_out_ = false;
};

}  // namespace

Chunk plan_chunk(std::span<const Claim> claims, const Pace& pace, const ChunkLimits& limits) {
  return Planner(claims, pace, limits).plan();
}

Time turn_of_prompt(const Waiting& prompt, const Pace& pace) {
  // A nanosecond a token orders those of which nothing is known yet.
  return prompt.arrived + kPatienceOfAPrompt * pace.alone(prompt.step) + Duration(prompt.step.rows);
}

uint32_t seats_within(Duration next_token, const Pace& pace, Tokens running, uint32_t most) {
  const double position = running.attended / std::max(1U, running.count);
  const auto takes = [&](uint32_t seats) {
    return pace.typical({seats, seats * position}, pace.usual_lanes());
  };
  const Duration allowed = scaled(next_token, kPartPlanned * (1 - kPartForPrompts));
  // An SLO that not even one stream can keep is no reason to serve fewer.
  if (takes(1) > next_token) return most;
  uint32_t seats = 1;
  while (seats < most && takes(seats + 1) <= std::max(allowed, scaled(takes(1), kNearlyFree)))
    ++seats;
  return seats;
}

}  // namespace rateio::pool
