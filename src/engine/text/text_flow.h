// A request of texts: they are tokenised in chunks, and then each is a call of its own to the
// graph, so that the pool batches and pads them like any other requests.
#pragma once

#include <array>

#include "engine/catalog.h"
#include "engine/flow.h"

namespace rateio::engine::text {

inline constexpr size_t kMostTexts = 2048;
inline constexpr Bytes kMostText = mebibytes(8);
inline constexpr Bytes kLongestText = mebibytes(1);
inline constexpr Bytes kLongestQuery{uint64_t{64} << 10};

// Within the limits above, and in UTF-8.
struct Texts {
  // Never empty.
  std::vector<std::string> texts;
  // Set where the texts are to be ranked by it.
  std::optional<std::string> query;
  std::optional<std::string> prompt_name;
  std::optional<uint32_t> dimensions;
};

// Its reply has a tensor for each text: a vector, or from a cross-encoder a score. After the
// vectors of texts that have a query comes that of the query.
class TextFlow final : public Flow {
 public:
  static Result<std::shared_ptr<TextFlow>> make(const Catalog& catalog, TenantId tenant,
                                                ModelId model, std::shared_ptr<const Texts> asked);

  TextFlow(std::string model, ModelId tokenizer, ModelId graph, std::shared_ptr<const Texts> asked);

  std::span<const Callee> callees() const override { return callees_; }
  Result<Calls> begin(std::span<const std::shared_ptr<const ServedModel>> served) override;
  Result<Calls> resume(uint32_t tag, backend::Tensors outputs) override;
  Result<backend::Tensors> finish() override { return std::move(results_); }
  uint64_t input_tokens() const override { return chunks_left_ == 0 ? read_ : 0; }

  // These require a reply.
  const config::Recipe& recipe() const { return *graph_->recipe; }
  Result<> check_dimensions(int64_t width) const;

 private:
  struct Chunk {
    size_t first = 0;
    size_t count = 0;
    Buffer texts;
  };
  // Of int32_t.
  struct Tokens {
    Buffer ids;
    Buffer types;

    size_t count() const { return ids.size() / sizeof(int32_t); }
  };

  Result<std::string> choose_prompt() const;
  Result<> note_tokens(const Chunk& chunk, const backend::Tensors& outputs);
  backend::Tensors inputs_for(const Tokens& tokens) const;
  Calls next_calls();

  const std::string model_;
  const std::shared_ptr<const Texts> asked_;
  std::vector<Chunk> chunks_;
  std::array<Callee, 2> callees_;
  std::shared_ptr<const ServedModel> graph_;
  size_t chunks_left_ = 0;
  uint64_t read_ = 0;
  std::vector<Tokens> tokens_;
  // The texts that are yet to be sent, with the longest last.
  std::vector<uint32_t> unsent_;
  size_t calls_out_ = 0;
  size_t tokens_out_ = 0;
  backend::Tensors results_;
};

}  // namespace rateio::engine::text
