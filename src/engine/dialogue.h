#pragma once

#include <utility>

#include "engine/job.h"
#include "language/script.h"
#include "pool/actions.h"

namespace rateio::engine {

// One request to a language model, between the pool's terms and a worker's. It does no I/O.
class Dialogue {
 public:
  // Its first step.
  static pool::Step opening_step(const Job& job);

  // The feeds that follow that step.
  pool::StepResult open(const Job& job, language::Opened opened);

  language::Script::Feed feed(const Job& job, const pool::StartRun::Member& member);

  struct Noted {
    pool::StepResult result;
    // Set where it has a token, or an embedding: since its sequence's last, unless it is the first.
    bool has_output = false;
    std::optional<Duration> gap;
  };
  Noted note(uint32_t index, language::Progress progress, Time now);

  // What its client has yet to be told.
  std::vector<language::Piece> take_pieces() { return std::exchange(pieces_, {}); }
  const language::Usage& usage() const { return usage_; }
  std::optional<Time> first_output() const { return first_output_; }

 private:
  struct Sequence {
    bool has_started = false;
    std::optional<Time> last_token;
  };

  uint32_t choices_ = 1;
  std::vector<std::vector<language::Token>> prompts_;
  std::vector<Sequence> sequences_;
  std::vector<language::Piece> pieces_;
  language::Usage usage_;
  std::optional<Time> first_output_;
};

pool::Capacity capacity_of(const language::Traits& traits, Bytes cache);

}  // namespace rateio::engine
