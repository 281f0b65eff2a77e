#pragma once

#include "backend/llama/calls.h"
#include "language/control_text.h"

namespace rateio::backend::llama {

using language::Token;

// A model's tokens. It must not outlive the model. Safe from any thread.
class Vocabulary {
 public:
  explicit Vocabulary(const llama_model& model);

  const llama_vocab* handle() const { return vocab_; }
  int32_t size() const { return size_; }
  const language::ControlText& controls() const { return controls_; }
  // Those that end a sequence.
  const std::vector<Token>& endings() const { return endings_; }
  // In bytes.
  size_t longest_token() const { return longest_token_; }
  // Empty where it has no such token.
  std::string bos_text() const;
  std::string eos_text() const;

  // A control token has none, unless `shows_controls`.
  std::string text_of(Token token, bool shows_controls) const;

  // All of it is text. It gets the tokens that the model wants around an input.
  std::vector<Token> read_text(std::string_view text) const;
  // A template's output: control tokens count, unless they are marked.
  std::vector<Token> read_chat(std::string_view prompt) const;

 private:
  void append(std::string_view text, std::vector<Token>& tokens) const;

  const llama_vocab* vocab_;
  int32_t size_;
  language::ControlText controls_;
  std::vector<Token> endings_;
  size_t longest_token_ = 1;
  std::vector<Token> before_;
  std::vector<Token> after_;
};

}  // namespace rateio::backend::llama
