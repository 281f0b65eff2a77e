#pragma once

#include <atomic>
#include <stop_token>

#include "backend/llama/layout.h"
#include "backend/llama/vocabulary.h"
#include "language/slots.h"

namespace rateio::backend::llama {

// A model's KV cache, and the steps that fill it. One thread at a time.
class Context {
 public:
  // Some tokens of one sequence, to follow those that its slot holds.
  struct Slice {
    uint32_t slot = 0;
    std::span<const Token> tokens;
    // After its last token, and after each of them.
    bool wants_logits = false;
    bool wants_all_logits = false;
  };
  enum class Pooling { kMean, kFirst, kLast };

  // The model must outlive this.
  static Result<std::unique_ptr<Context>> make(llama_model& model, const Layout& layout);
  Context(Context&&) = delete;
  ~Context();

  void use_threads(int threads);

  // A slot for a sequence, with as much of `prefix` as the tenant has computed before.
  Result<uint32_t> open(TenantId tenant, std::span<const Token> prefix);
  // With `keep`, later sequences may reuse its tokens.
  void close(uint32_t slot, bool keep);
  uint32_t size(uint32_t slot) const { return slots_.size(slot); }

  // A copy of a slot's cells. Empty where there is no memory for it.
  std::vector<uint8_t> save(uint32_t slot);
  // Into an empty slot, which stays empty if that fails. `tokens` are those that it held.
  void restore(uint32_t slot, std::span<const uint8_t> cells, std::span<const Token> tokens);

  // Adds the slices to their slots. Fails with kCancelled, and adds nothing, if it is stopped.
  Result<> compute(std::span<const Slice> slices, bool embeds, const std::stop_token& stop);
  // Of the last compute(), by the place of a token among all of its slices.
  std::span<float> logits(size_t place) const;
  std::span<const float> state(size_t place) const;
  // For an encoder, which pools for itself.
  std::span<const float> embedding(uint32_t slot) const;
  Pooling pooling() const { return pooling_; }

 private:
  Context(llama_model& model, const Layout& layout);

  void cut(uint32_t slot, uint32_t size);
  void make_room(uint32_t cells);

  const bool is_encoder_;
  // Such a model has one state for a whole sequence, which can be neither cut nor shared.
  const bool is_recurrent_;
  const size_t vocabulary_size_;
  const size_t embedding_size_;
  const int window_;
  Pooling pooling_ = Pooling::kMean;
  language::Slots slots_;
  llama_context* handle_ = nullptr;
  // Null for most encoders.
  llama_memory_t memory_ = nullptr;
  // Read by libllama's threads, during compute().
  std::stop_token stop_;
};

}  // namespace rateio::backend::llama
