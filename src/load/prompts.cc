#include "load/prompts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rateio::load {
namespace {

// So common that most tokenizers have a token for each, and of one length for those that do not.
constexpr std::string_view kWords =
    "able also area away baby back ball band bank bath belt best bill bird blow blue "
    "boat body bone book born both busy call calm came card care case cash cast cell "
    "city club coal coat code cold come cook cool core corn cost crop dark data date "
    "days deal deep diet does done door down draw drop duty each east easy edge else "
    "even ever face fact fair fall farm fast fear feed feel feet file fill film find "
    "fine fire firm fish five flat flow food foot form four free from fuel full fund "
    "game gate gave gift girl give goal gold good hair half hall hand hard have head "
    "hear heat held help here hill hold hole home hope huge idea into iron item join "
    "jump just keep kind king knew know lack lake land last late lead leaf left less "
    "life lift like link list live long look lost love made main make many mark meal "
    "mean meet milk mind moon more most move much must name near need news next nine "
    "note once over page pain park part pass past path pick plan play pool poor port "
    "post pull rain rare rate read real rest rice rich rise risk road rock role roof "
    "root safe salt same sand save seat seed seen ship shop side sign site size skin "
    "slow snow soil song soon stay step stop take talk team tell test text time town "
    "tree true turn type unit view walk wall warm wave week wide wood word work year ";
// With its space.
constexpr size_t kWordSize = 5;
static_assert(kWords.size() == kPromptWords * kWordSize);

// The part of a context that is filled, since a prompt may come out a little longer than wanted.
constexpr double kContextUsed = 0.96;

void append_word(std::string& text, uint64_t number) {
  text += kWords.substr(number % kPromptWords * kWordSize, kWordSize);
}

double draw(const Lengths& lengths, size_t row, Random& random) {
  if (lengths.column) return (*lengths.column)[row];
  const auto choices = static_cast<uint64_t>(lengths.range.most - lengths.range.least + 1);
  return static_cast<double>(static_cast<uint64_t>(lengths.range.least) + random() % choices);
}

double mean(const Lengths& lengths) {
  if (!lengths.column) return static_cast<double>(lengths.range.least + lengths.range.most) / 2;
  const std::vector<uint32_t>& counts = *lengths.column;
  return std::accumulate(counts.begin(), counts.end(), 0.0) / static_cast<double>(counts.size());
}

TokenCounts fit_lengths(const Language& language, double prompt, double output) {
  double scale = language.token_scale;
  if (language.context > 0) {
    scale = std::min(scale, kContextUsed * language.context / (prompt + output));
  }
  const auto whole = [&](double tokens) {
    if (tokens == 0) return uint64_t{0};
    return static_cast<uint64_t>(std::clamp<double>(std::round(tokens * scale), 1, kMostTokens));
  };
  return {whole(prompt), whole(output)};
}

}  // namespace

Tokenizing Tokenizing::fit(double tokens_of_one, size_t words, double tokens) {
  // The bounds are for a server whose counts make no sense.
  const double per_word =
      std::clamp((tokens - tokens_of_one) / static_cast<double>(words - 1), 0.5, 20.0);
  return {std::max(0.0, tokens_of_one - per_word), per_word};
}

size_t Tokenizing::words_for(uint64_t tokens) const {
  return static_cast<size_t>(
      std::max(1.0, std::round((static_cast<double>(tokens) - overhead) / per_word)));
}

PromptWriter::PromptWriter(const Random& random, Random prefix, size_t prefix_words)
    : random_(random), first_words_(kPromptWords) {
  for (size_t i = 0; i < prefix_words; ++i) append_word(prefix_, prefix());
  std::ranges::iota(first_words_, 0);
  std::ranges::shuffle(first_words_, random_);
}

std::string PromptWriter::next(size_t words) {
  std::string text = prefix_.substr(0, (words - 1) * kWordSize);
  text.reserve(words * kWordSize);
  append_word(text, first_words_[written_++ % kPromptWords]);
  while (text.size() < words * kWordSize) append_word(text, random_());
  text.pop_back();
  return text;
}

TokenCounts draw_lengths(const Language& language, size_t row, Random& random) {
  const double prompt = draw(language.prompt_tokens, row, random);
  return fit_lengths(language, prompt, draw(language.output_tokens, row, random));
}

TokenCounts mean_lengths(const Language& language) {
  return fit_lengths(language, mean(language.prompt_tokens), mean(language.output_tokens));
}

}  // namespace rateio::load
