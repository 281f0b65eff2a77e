#pragma once

#include <stop_token>

#include "backend/llama/vocabulary.h"
#include "config/config.h"
#include "language/chat_template.h"
#include "language/script.h"

namespace rateio::backend::llama {

// Checks a request against a model, and turns its prompts into tokens. Safe from any thread.
class Prompter {
 public:
  // Fails on a `chat_template` setting that cannot be used. A model whose own template cannot still
  // completes text, and refuses only chats. `vocabulary` must outlive this.
  static Result<Prompter> make(const llama_model& model, const Vocabulary& vocabulary,
                               const config::Language& settings, const language::Traits& traits);

  Result<language::Opened> open(const language::Ask& ask, const std::stop_token& stop) const;

 private:
  Prompter(const Vocabulary& vocabulary, const language::Traits& traits)
      : vocabulary_(&vocabulary), traits_(traits) {}

  Result<> check(const language::Ask& ask) const;
  Result<> check_token(Token token, std::string_view where) const;
  Result<std::string> render(std::string_view chat) const;
  Result<std::string> apply(const wire::Json& json) const;
  Result<std::vector<Token>> read(const language::Prompt& prompt) const;

  const Vocabulary* vocabulary_;
  language::Traits traits_;
  // Ours, or else what names one of libllama's, or else why there is neither.
  std::optional<language::ChatTemplate> template_;
  std::string built_in_;
  std::string why_no_template_;
};

}  // namespace rateio::backend::llama
