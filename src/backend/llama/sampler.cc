#include "backend/llama/sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace rateio::backend::llama {
namespace {

constexpr float kLowestTemperature = 1e-5F;
// Far below any other token, but still there for a grammar that allows nothing else.
constexpr float kShunned = 1e4F;
// Checking every token against a grammar takes longer than a small model's step.
constexpr size_t kTriedFirst = 64;

SamplerHandle make_chain(const language::Sampling& sampling, uint32_t index) {
  if (sampling.temperature < kLowestTemperature || sampling.top_k == 1) return nullptr;
  const Calls& llama = calls();
  SamplerHandle chain(llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params()));
  const auto add = [&](llama_sampler* stage) { llama.llama_sampler_chain_add(chain.get(), stage); };
  add(llama.llama_sampler_init_temp(sampling.temperature));
  if (sampling.top_k > 0) {
    add(llama.llama_sampler_init_top_k(static_cast<int>(std::min(sampling.top_k, 1U << 30))));
  }
  if (sampling.top_p < 1) add(llama.llama_sampler_init_top_p(sampling.top_p, 1));
  if (sampling.min_p > 0) add(llama.llama_sampler_init_min_p(sampling.min_p, 1));
  std::array<uint32_t, 1> seed{LLAMA_DEFAULT_SEED};
  if (sampling.seed) {
    std::seed_seq{static_cast<uint32_t>(*sampling.seed),
                  static_cast<uint32_t>(*sampling.seed >> 32), index}
        .generate(seed.begin(), seed.end());
    seed[0] %= LLAMA_DEFAULT_SEED;
  }
  add(llama.llama_sampler_init_dist(seed[0]));
  return chain;
}

void fill(Sampler::Scratch& scratch, std::span<const float> logits) {
  scratch.resize(logits.size());
  for (size_t token = 0; token < logits.size(); ++token) {
    // Sorting cannot take a NaN.
    const float logit = std::isnan(logits[token]) ? -INFINITY : logits[token];
    scratch[token] = {static_cast<Token>(token), logit, 0};
  }
}

// Several running maxima are much quicker than one.
Token likeliest_of(std::span<const float> logits) {
  std::array<float, 16> most{};
  most.fill(-INFINITY);
  size_t at = 0;
  for (; at + most.size() <= logits.size(); at += most.size()) {
    for (size_t i = 0; i < most.size(); ++i) most[i] = std::max(most[i], logits[at + i]);
  }
  for (; at < logits.size(); ++at) most[0] = std::max(most[0], logits[at]);
  const auto found = std::ranges::find(logits, std::ranges::max(most));
  return found == logits.end() ? 0 : static_cast<Token>(found - logits.begin());
}

bool is_allowed(const llama_token_data& candidate) { return candidate.logit > -INFINITY; }

}  // namespace

SamplerHandle make_grammar(const Vocabulary& vocabulary, const language::Constraint& constraint) {
  const char* rules = constraint.grammar.c_str();
  if (constraint.trigger.empty()) {
    return SamplerHandle(calls().llama_sampler_init_grammar(vocabulary.handle(), rules, "root"));
  }
  std::string pattern = R"([\s\S]*?()";
  for (const unsigned char byte : constraint.trigger) pattern += fmt::format("\\x{:02x}", byte);
  pattern += R"()[\s\S]*)";
  const char* patterns = pattern.c_str();
  return SamplerHandle(calls().llama_sampler_init_grammar_lazy_patterns(
      vocabulary.handle(), rules, "root", &patterns, 1, nullptr, 0));
}

Sampler::Sampler(const Vocabulary& vocabulary, const language::Manner& manner,
                 std::span<const Token> prompt, uint32_t index)
    : vocabulary_(&vocabulary),
      sampling_(manner.sampling),
      chain_(make_chain(sampling_, index)),
      is_constrained_(manner.constraint.has_value()) {
  if (sampling_.repetition_penalty != 1) seen_.insert(prompt.begin(), prompt.end());
  if (!manner.constraint) return;
  grammar_ = make_grammar(vocabulary, *manner.constraint);
  trigger_ = manner.constraint->trigger;
}

void Sampler::adjust(std::span<float> logits) const {
  for (const Token token : seen_) {
    float& logit = logits[token];
    logit *= logit > 0 ? 1 / sampling_.repetition_penalty : sampling_.repetition_penalty;
  }
  for (const auto& [token, count] : written_) {
    logits[token] -=
        sampling_.presence_penalty + sampling_.frequency_penalty * static_cast<float>(count);
  }
  for (const auto [token, bias] : sampling_.biases) {
    if (static_cast<size_t>(token) < logits.size())
      logits[token] += bias <= -100 ? -kShunned : bias;
  }
  if (!sampling_.ignore_eos) return;
  for (const Token token : vocabulary_->endings()) logits[token] -= kShunned;
}

Token Sampler::draw(std::span<const float> logits, Scratch& scratch) const {
  if (!chain_) return likeliest_of(logits);
  fill(scratch, logits);
  llama_token_data_array candidates{scratch.data(), scratch.size(), -1, false};
  calls().llama_sampler_apply(chain_.get(), &candidates);
  return candidates.data[std::max<int64_t>(candidates.selected, 0)].id;
}

void Sampler::forbid(std::span<llama_token_data> candidates) const {
  llama_token_data_array array{candidates.data(), candidates.size(), -1, false};
  calls().llama_sampler_apply(grammar_.get(), &array);
}

std::optional<Token> Sampler::draw_allowed(std::span<float> logits, Scratch& scratch) const {
  llama_token_data free{draw(logits, scratch), 0, 0};
  forbid({&free, 1});
  if (is_allowed(free)) return free.id;

  fill(scratch, logits);
  if (!chain_) {
    const std::span likeliest = std::span(scratch).first(std::min(kTriedFirst, scratch.size()));
    std::ranges::partial_sort(scratch, scratch.begin() + std::ssize(likeliest), std::greater(),
                              &llama_token_data::logit);
    forbid(likeliest);
    const auto best = std::ranges::find_if(likeliest, is_allowed);
    if (best != likeliest.end()) return best->id;
  }
  forbid(scratch);
  for (const llama_token_data& candidate : scratch) logits[candidate.id] = candidate.logit;
  const Token token = draw(logits, scratch);
  return logits[token] > -INFINITY ? std::optional(token) : std::nullopt;
}

// Returns false for a token that completes the trigger and goes on as the grammar may not.
bool Sampler::watch_for_trigger(Token token) {
  std::string text;
  for (const Token each : recent_) text += vocabulary_->text_of(each, true);
  text += vocabulary_->text_of(token, true);
  if (!text.contains(trigger_)) {
    recent_.push_back(token);
    if (recent_.size() > trigger_.size()) recent_.pop_front();
    return true;
  }
  // It gets only these tokens, since it would search all that it had for each new one.
  SamplerHandle started(calls().llama_sampler_clone(grammar_.get()));
  try {
    for (const Token each : recent_) calls().llama_sampler_accept(started.get(), each);
    calls().llama_sampler_accept(started.get(), token);
  } catch (const std::runtime_error&) {
    return false;
  }
  grammar_ = std::move(started);
  trigger_.clear();
  return true;
}

std::optional<Token> Sampler::next(std::span<float> logits, Scratch& scratch) {
  if (is_constrained_ && !grammar_) return std::nullopt;
  adjust(logits);
  const bool is_in_force = grammar_ && trigger_.empty();
  std::optional<Token> token = is_in_force ? draw_allowed(logits, scratch) : draw(logits, scratch);
  while (token && !trigger_.empty() && !watch_for_trigger(*token)) {
    logits[*token] = -INFINITY;
    token = draw(logits, scratch);
    if (!(logits[*token] > -INFINITY)) token.reset();
  }
  if (!token || std::ranges::binary_search(vocabulary_->endings(), *token)) return token;
  try {
    if (is_in_force) calls().llama_sampler_accept(grammar_.get(), *token);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
  if (sampling_.presence_penalty != 0 || sampling_.frequency_penalty != 0) ++written_[*token];
  if (sampling_.repetition_penalty != 1) seen_.insert(*token);
  return token;
}

}  // namespace rateio::backend::llama
