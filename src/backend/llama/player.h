#pragma once

#include "backend/llama/context.h"
#include "backend/llama/sampler.h"
#include "language/stop_scanner.h"

namespace rateio::backend::llama {

// Holds a model's sequences, and carries out scripts on them. One thread at a time.
class Player {
 public:
  // Both must outlive this.
  Player(Context& context, const Vocabulary& vocabulary, const language::Traits& traits)
      : context_(context), vocabulary_(vocabulary), traits_(traits) {}

  // After a failure, the sequences that it was to feed are of no more use.
  Result<std::vector<language::Progress>> play(const language::Script& script,
                                               const std::stop_token& stop);

 private:
  struct Sequence {
    TenantId tenant{};
    // The prompt, and then what it has gained.
    std::vector<Token> tokens;
    uint32_t left = 0;
    // Absent for one that embeds.
    std::optional<Sampler> sampler;
    language::StopScanner scanner;
    // What has been pooled so far.
    std::vector<float> embedding;

    std::optional<uint32_t> slot;
    // Without a slot: a copy of its cells, if it was parked, and how many those are.
    std::vector<uint8_t> parked;
    uint32_t parked_size = 0;
  };
  struct Turn {
    Sequence* sequence = nullptr;
    uint32_t tokens = 0;
    language::Progress progress;
  };

  void tidy(const language::Script& script);
  void unseat(Sequence& sequence, bool keep);
  Result<Turn> prepare(const language::Script::Feed& feed);
  Context::Slice slice_of(const Turn& turn, uint32_t most) const;
  Result<> generate(std::span<Turn> turns, const std::stop_token& stop);
  void extend(Turn& turn, std::span<float> logits);
  Result<> embed(std::span<Turn> turns, const std::stop_token& stop);
  void pool(Sequence& sequence, const Context::Slice& slice, size_t place) const;

  Context& context_;
  const Vocabulary& vocabulary_;
  const language::Traits traits_;
  std::map<SequenceId, Sequence> sequences_;
  Sampler::Scratch scratch_;
};

}  // namespace rateio::backend::llama
