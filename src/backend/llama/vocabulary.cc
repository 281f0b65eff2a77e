#include "backend/llama/vocabulary.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace rateio::backend::llama {
namespace {

// libllama finds words with std::regex, whose stack grows with the length of a match.
constexpr size_t kLongestWord = 4096;

std::vector<language::ControlText::Control> controls_of(const llama_vocab* vocab) {
  std::vector<language::ControlText::Control> controls;
  for (Token token = 0; token < calls().llama_vocab_n_tokens(vocab); ++token) {
    const unsigned traits = calls().llama_vocab_get_attr(vocab, token);
    if ((traits & LLAMA_TOKEN_ATTR_CONTROL) == 0 && (traits & LLAMA_TOKEN_ATTR_UNKNOWN) == 0)
      continue;
    controls.push_back({calls().llama_vocab_get_text(vocab, token), token,
                        (traits & LLAMA_TOKEN_ATTR_LSTRIP) != 0,
                        (traits & LLAMA_TOKEN_ATTR_RSTRIP) != 0});
  }
  return controls;
}

// How much of `text` comes before a word passes the limit.
size_t safe_length(std::string_view text) {
  size_t word = 0;
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] == ' ' && static_cast<unsigned char>(text[at - 1]) > ' ') word = at;
    if (at - word >= kLongestWord && (text[at] & 0xC0) != 0x80) return at;
  }
  return text.size();
}

}  // namespace

Vocabulary::Vocabulary(const llama_model& model)
    : vocab_(calls().llama_model_get_vocab(&model)),
      size_(calls().llama_vocab_n_tokens(vocab_)),
      controls_(controls_of(vocab_)) {
  for (Token token = 0; token < size_; ++token) {
    if (calls().llama_vocab_is_eog(vocab_, token)) endings_.push_back(token);
    longest_token_ = std::max(longest_token_, strlen(calls().llama_vocab_get_text(vocab_, token)));
  }
  std::array<Token, 8> around{};
  const int count =
      calls().llama_tokenize(vocab_, "", 0, around.data(), around.size(), true, false);
  for (int i = 0; i < count; ++i) {
    (i == 0 && around[i] == calls().llama_vocab_bos(vocab_) ? before_ : after_)
        .push_back(around[i]);
  }
}

std::string Vocabulary::bos_text() const { return text_of(calls().llama_vocab_bos(vocab_), true); }
std::string Vocabulary::eos_text() const { return text_of(calls().llama_vocab_eos(vocab_), true); }

std::string Vocabulary::text_of(Token token, bool shows_controls) const {
  if (token < 0 || token >= size_) return "";
  std::string text(15, '\0');
  const auto write = [&] {
    return calls().llama_token_to_piece(vocab_, token, text.data(), static_cast<int>(text.size()),
                                        0, shows_controls);
  };
  const int length = write();
  text.resize(std::abs(length));
  if (length < 0) write();
  return text;
}

void Vocabulary::append(std::string_view text, std::vector<Token>& tokens) const {
  const bool uses_regex = calls().llama_vocab_type(vocab_) == LLAMA_VOCAB_TYPE_BPE;
  while (!text.empty()) {
    const auto length = static_cast<int>(uses_regex ? safe_length(text) : text.size());
    const std::string part(text.substr(0, length));
    const size_t had = tokens.size();
    // Given too little room, it says how much it needs.
    for (int room = length + 4; room != 0;) {
      tokens.resize(had + room);
      const int count =
          calls().llama_tokenize(vocab_, part.c_str(), length, &tokens[had], room, false, false);
      if (count >= 0) tokens.resize(had + count);
      room = std::max(0, -count);
    }
    text.remove_prefix(length);
  }
}

std::vector<Token> Vocabulary::read_text(std::string_view text) const {
  std::vector<Token> tokens = before_;
  append(text, tokens);
  tokens.insert(tokens.end(), after_.begin(), after_.end());
  return tokens;
}

std::vector<Token> Vocabulary::read_chat(std::string_view prompt) const {
  std::vector<Token> tokens;
  for (const language::ControlText::Part& part : controls_.split(prompt)) {
    append(part.text, tokens);
    if (part.control) tokens.push_back(*part.control);
  }
  if (!before_.empty() && (tokens.empty() || tokens.front() != before_.front())) {
    tokens.insert(tokens.begin(), before_.front());
  }
  return tokens;
}

}  // namespace rateio::backend::llama
