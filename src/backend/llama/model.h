#pragma once

#include <memory>
#include <span>
#include <stop_token>

#include "backend/llama/layout.h"
#include "device/device.h"

namespace rateio::backend::llama {

// A GGUF model with its KV cache, on one device or on several cards.
class Model {
 public:
  struct Played {
    Result<std::vector<language::Progress>> progress;
    // The CPU time of its threads other than the caller's.
    Duration helped{};
  };

  // Blocks, and starts no thread. Fails with kUnavailable for lack of memory.
  static Result<std::unique_ptr<Model>> load(const std::filesystem::path& file,
                                             const Layout& layout, const config::Language& settings,
                                             std::span<const device::Device> devices,
                                             const std::stop_token& stop);
  ~Model();

  // With the sizes that libllama says it took.
  const Layout& layout() const;

  // From any thread, at any time.
  Result<language::Opened> open(const language::Ask& ask, const std::stop_token& stop) const;

  // One at a time. `cores` has an entry for each of the run's lanes, the caller's first.
  Played play(const language::Script& script, std::span<const std::optional<int>> cores,
              const std::stop_token& stop);

  // With the tokens that the model wants around a text, and however long it is.
  Result<std::vector<language::Token>> tokenise(std::string_view text) const;
  // Equal for two models whose tokens have the same numbers.
  Sha256 vocabulary_digest() const;

  // Scores given tokens, in place of play(): they follow those of the last call, unless `anew`.
  // `logits`, unless null, gets a row for each. Returns what Played calls `helped`.
  Result<Duration> read(std::span<const language::Token> tokens, bool anew,
                        std::span<const std::optional<int>> cores, std::vector<float>* logits);

  // Requires that a model has been loaded.
  static std::string runtime_version();

 private:
  struct State;
  Model();

  std::unique_ptr<State> state_;
};

}  // namespace rateio::backend::llama
