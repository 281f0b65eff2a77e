// The server's own record of the sequences in one copy of a language model, from which it knows
// what the worker may say of them.
#pragma once

#include <map>

#include "engine/messages.h"

namespace rateio::engine::sandbox {

// What the report of one run must answer.
struct Due {
  struct Feed {
    SequenceId sequence;
    uint32_t tokens = 0;
    bool embeds = false;
    // The tokens that it has, and that it may still gain.
    uint32_t length = 0;
    uint32_t tokens_left = 0;
  };

  language::Traits traits;
  // An opening has the first, and a script the second.
  size_t prompts = 0;
  std::vector<Feed> feeds;
};

class Sequences {
 public:
  explicit Sequences(const language::Traits& traits) : traits_(traits) {}

  Due open(const RunOrder& order) {
    Due due{traits_, order.opening ? (*order.opening)->prompts.size() : 0};
    if (!order.script) return due;
    for (const SequenceId id : order.script->ended) known_.erase(id);
    for (const language::Script::Feed& feed : order.script->feeds) {
      Known& known = known_[feed.sequence];
      if (feed.start) {
        known.embeds = feed.start->task == language::Ask::Task::kEmbed;
        known.length = static_cast<uint32_t>(feed.start->prompt.size());
        known.tokens_left = known.embeds ? 0 : feed.start->max_tokens;
      }
      due.feeds.push_back(
          {feed.sequence, feed.tokens, known.embeds, known.length, known.tokens_left});
    }
    return due;
  }

  // `progress` has been vetted against `due`. It is empty if the run failed.
  void close(const Due& due, const std::vector<language::Progress>& progress) {
    for (size_t i = 0; i < progress.size(); ++i) {
      const SequenceId id = due.feeds[i].sequence;
      if (progress[i].piece.finish != language::Finish::kNotYet) {
        known_.erase(id);
      } else if (progress[i].has_gained) {
        known_[id] = {.length = due.feeds[i].length + 1,
                      .tokens_left = due.feeds[i].tokens_left - 1};
      }
    }
  }

 private:
  struct Known {
    bool embeds = false;
    uint32_t length = 0;
    uint32_t tokens_left = 0;
  };

  language::Traits traits_;
  std::map<SequenceId, Known> known_;
};

}  // namespace rateio::engine::sandbox
