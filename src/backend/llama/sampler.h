#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>

#include "backend/llama/vocabulary.h"

namespace rateio::backend::llama {

struct FreeSampler {
  void operator()(llama_sampler* sampler) const { calls().llama_sampler_free(sampler); }
};
using SamplerHandle = std::unique_ptr<llama_sampler, FreeSampler>;

// Null where libllama refuses it.
SamplerHandle make_grammar(const Vocabulary& vocabulary, const language::Constraint& constraint);

// Chooses one sequence's tokens. It keeps its state while the sequence is parked or dropped.
class Sampler {
 public:
  // Working space that any number of samplers may take turns with.
  using Scratch = std::vector<llama_token_data>;

  // Sequences of one request have the same seed, and differ by `index`.
  Sampler(const Vocabulary& vocabulary, const language::Manner& manner,
          std::span<const Token> prompt, uint32_t index);

  // Changes `logits`. Nothing where the constraint allows no token.
  std::optional<Token> next(std::span<float> logits, Scratch& scratch);

  // A constraint counts a control token as its text.
  bool shows_controls() const { return is_constrained_; }

 private:
  void adjust(std::span<float> logits) const;
  Token draw(std::span<const float> logits, Scratch& scratch) const;
  std::optional<Token> draw_allowed(std::span<float> logits, Scratch& scratch) const;
  void forbid(std::span<llama_token_data> candidates) const;
  bool watch_for_trigger(Token token);

  const Vocabulary* vocabulary_;
  language::Sampling sampling_;
  // Null for greedy sampling.
  SamplerHandle chain_;
  std::map<Token, uint32_t> written_;
  std::set<Token> seen_;

  bool is_constrained_;
  SamplerHandle grammar_;
  // Until the grammar is in force: what starts it, and the last tokens, which may begin that.
  std::string trigger_;
  std::deque<Token> recent_;
};

}  // namespace rateio::backend::llama
