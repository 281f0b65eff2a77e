// What a loaded language model is told to do in one run, and what came of it. Values only, so that
// the model may be in another process.
#pragma once

#include "base/ids.h"
#include "language/ask.h"

namespace rateio::language {

// What a copy offers, as loaded.
struct Traits {
  // The most tokens in one sequence, and in all of them together.
  uint32_t context = 1;
  uint32_t cells = 1;
  Bytes cell_size;
  // The most sequences in the cache at once, and the most tokens in one run.
  uint32_t sequences = 1;
  uint32_t chunk = 1;
  // This far into a sequence, attention costs a token as much as the weights do.
  uint32_t attention_tokens = 1;
  // It only embeds, and reads each prompt in one run.
  bool is_encoder = false;
};

// A request's prompts as tokens. None is empty, or beyond the context.
struct Opened {
  std::vector<std::vector<Token>> prompts;
};

struct Script {
  // Comes with a sequence's first feed.
  struct Start {
    // Only its own earlier sequences may spare this one work.
    TenantId tenant{};
    Ask::Task task = Ask::Task::kGenerate;
    std::vector<Token> prompt;
    uint32_t max_tokens = 0;
    Manner manner;
  };
  // Computes up to `tokens` of those that the sequence has and the cache lacks. If that leaves
  // none, it gains one more, or ends.
  struct Feed {
    SequenceId sequence;
    uint32_t tokens = 1;
    std::optional<Start> start;
  };

  // These come first, and are done even in a run that is cancelled. An unknown id is passed over.
  // A parked sequence gives up its cells but keeps a copy of them; a dropped one computes them
  // anew.
  std::vector<SequenceId> ended;
  std::vector<SequenceId> parked;
  std::vector<SequenceId> dropped;
  // Either all generate, or all embed.
  std::vector<Feed> feeds;
};

// What one feed did. In a cancelled run that may be nothing.
struct Progress {
  // Tokens computed, and tokens taken over from an earlier sequence.
  uint32_t fed = 0;
  uint32_t cached = 0;
  // Tokens that it has and the cache still lacks. 1 after gaining one.
  uint32_t pending = 0;
  bool has_gained = false;
  // With a `finish`, the sequence is gone.
  Piece piece;
};

}  // namespace rateio::language
