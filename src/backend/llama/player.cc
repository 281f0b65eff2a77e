#include "backend/llama/player.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace rateio::backend::llama {
namespace {

using language::Finish;

// A decoder gives logits for every token that it embeds, and they take a lot of memory.
constexpr uint32_t kMostEmbeddedAtOnce = 32;

Result<std::vector<float>> normalised(std::vector<float> vector) {
  const double length =
      std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
  if (vector.empty() || !std::isfinite(length)) {
    return fail(Code::kInternal, "the model gives no embedding for this input");
  }
  for (float& element : vector) element = length > 0 ? static_cast<float>(element / length) : 0;
  return vector;
}

}  // namespace

Result<std::vector<language::Progress>> Player::play(const language::Script& script,
                                                     const std::stop_token& stop) {
  tidy(script);
  std::vector<Turn> turns;
  turns.reserve(script.feeds.size());
  for (const language::Script::Feed& feed : script.feeds)
    turns.push_back(RATEIO_TRY(prepare(feed)));
  if (!turns.empty() && !stop.stop_requested()) {
    const Result<> done =
        turns.front().sequence->sampler ? generate(turns, stop) : embed(turns, stop);
    if (!done && done.error().code != Code::kCancelled) return std::unexpected(done.error());
  }
  std::vector<language::Progress> progress;
  progress.reserve(turns.size());
  for (size_t i = 0; i < turns.size(); ++i) {
    Sequence& sequence = *turns[i].sequence;
    language::Progress& own = progress.emplace_back(std::move(turns[i].progress));
    own.pending = sequence.tokens.size() - context_.size(*sequence.slot);
    if (own.piece.finish == Finish::kNotYet) continue;
    unseat(sequence, sequence.sampler.has_value());
    sequences_.erase(script.feeds[i].sequence);
  }
  return progress;
}

void Player::tidy(const language::Script& script) {
  for (const SequenceId id : script.ended) {
    if (auto entry = sequences_.extract(id)) unseat(entry.mapped(), true);
  }
  for (const SequenceId id : script.parked) {
    const auto found = sequences_.find(id);
    if (found == sequences_.end() || !found->second.slot) continue;
    Sequence& sequence = found->second;
    sequence.parked_size = context_.size(*sequence.slot);
    if (sequence.parked_size > 0) sequence.parked = context_.save(*sequence.slot);
    unseat(sequence, false);
  }
  for (const SequenceId id : script.dropped) {
    if (const auto found = sequences_.find(id); found != sequences_.end()) {
      unseat(found->second, true);
      found->second.parked = {};
    }
  }
}

void Player::unseat(Sequence& sequence, bool keep) {
  if (const auto slot = std::exchange(sequence.slot, std::nullopt)) context_.close(*slot, keep);
}

Result<Player::Turn> Player::prepare(const language::Script::Feed& feed) {
  if (const std::optional<language::Script::Start>& start = feed.start) {
    Sequence& added = sequences_[feed.sequence];
    unseat(added, false);
    added = {.tenant = start->tenant,
             .tokens = start->prompt,
             .left = start->max_tokens,
             .scanner = language::StopScanner(start->manner.stops)};
    if (start->task == language::Ask::Task::kGenerate) {
      added.sampler.emplace(vocabulary_, start->manner, start->prompt, feed.sequence.index);
    }
  }
  const auto found = sequences_.find(feed.sequence);
  if (found == sequences_.end()) return fail(Code::kUnavailable, "its sequence has been lost");
  Sequence& sequence = found->second;
  Turn turn{&sequence, feed.tokens, {.piece = {.index = feed.sequence.index}}};
  if (sequence.slot) return turn;

  // Logits come only from a token that is computed, and an embedding needs every token's state.
  const std::span<const Token> tokens = sequence.tokens;
  const bool may_reuse = sequence.sampler && sequence.parked.empty();
  sequence.slot =
      RATEIO_TRY(context_.open(sequence.tenant, tokens.first(may_reuse ? tokens.size() - 1 : 0)));
  if (feed.start) turn.progress.cached = context_.size(*sequence.slot);
  if (!sequence.parked.empty()) {
    context_.restore(*sequence.slot, std::exchange(sequence.parked, {}),
                     tokens.first(sequence.parked_size));
  }
  if (context_.size(*sequence.slot) == 0) sequence.embedding.clear();
  return turn;
}

// Up to `most` of the tokens that the turn has still to feed.
Context::Slice Player::slice_of(const Turn& turn, uint32_t most) const {
  const Sequence& sequence = *turn.sequence;
  const auto pending = std::span(sequence.tokens).subspan(context_.size(*sequence.slot));
  const auto count = std::min<size_t>({pending.size(), turn.tokens - turn.progress.fed, most});
  return {*sequence.slot, pending.first(count), count == pending.size()};
}

Result<> Player::generate(std::span<Turn> turns, const std::stop_token& stop) {
  std::vector<Context::Slice> slices;
  slices.reserve(turns.size());
  for (const Turn& turn : turns) slices.push_back(slice_of(turn, traits_.chunk));
  RATEIO_TRY(context_.compute(slices, false, stop));
  size_t places = 0;
  for (size_t i = 0; i < turns.size(); ++i) {
    turns[i].progress.fed = slices[i].tokens.size();
    places += slices[i].tokens.size();
    if (!slices[i].wants_logits) continue;
    const std::span<float> logits = context_.logits(places - 1);
    if (logits.empty()) return fail(Code::kInvalid, "the model does not generate text");
    extend(turns[i], logits);
  }
  return {};
}

void Player::extend(Turn& turn, std::span<float> logits) {
  Sequence& sequence = *turn.sequence;
  language::Piece& piece = turn.progress.piece;
  const std::optional<Token> token = sequence.sampler->next(logits, scratch_);
  turn.progress.has_gained = token.has_value();
  if (!token) {
    piece.finish = Finish::kLength;
  } else if (std::ranges::binary_search(vocabulary_.endings(), *token)) {
    piece.finish = Finish::kStop;
  } else {
    sequence.tokens.push_back(*token);
    piece.text =
        sequence.scanner.add(vocabulary_.text_of(*token, sequence.sampler->shows_controls()));
    if (--sequence.left == 0 || sequence.tokens.size() >= traits_.context) {
      piece.finish = Finish::kLength;
    }
  }
  if (piece.finish != Finish::kNotYet && !sequence.scanner.has_stopped()) {
    piece.text += sequence.scanner.finish();
  }
  if (sequence.scanner.has_stopped()) piece.finish = Finish::kStop;
}

Result<> Player::embed(std::span<Turn> turns, const std::stop_token& stop) {
  while (true) {
    uint32_t room = traits_.is_encoder ? traits_.chunk : kMostEmbeddedAtOnce;
    std::vector<Context::Slice> slices;
    std::vector<Turn*> owners;
    for (Turn& turn : turns) {
      const Context::Slice slice = slice_of(turn, room);
      if (slice.tokens.empty() || (traits_.is_encoder && !slice.wants_logits)) continue;
      slices.push_back(slice);
      owners.push_back(&turn);
      room -= slice.tokens.size();
    }
    if (slices.empty()) return {};
    RATEIO_TRY(context_.compute(slices, true, stop));
    size_t place = 0;
    for (size_t i = 0; i < slices.size(); place += slices[i++].tokens.size()) {
      Turn& turn = *owners[i];
      turn.progress.fed += slices[i].tokens.size();
      pool(*turn.sequence, slices[i], place);
      if (!slices[i].wants_logits) continue;
      turn.progress.piece.embedding = RATEIO_TRY(normalised(std::move(turn.sequence->embedding)));
      turn.progress.piece.finish = Finish::kStop;
    }
  }
}

// A sum stands for a mean, since the result is normalised.
void Player::pool(Sequence& sequence, const Context::Slice& slice, size_t place) const {
  std::vector<float>& pooled = sequence.embedding;
  for (size_t i = 0; i < (traits_.is_encoder ? 1 : slice.tokens.size()); ++i) {
    const std::span<const float> state =
        traits_.is_encoder ? context_.embedding(slice.slot) : context_.state(place + i);
    if (pooled.size() != state.size() || context_.pooling() == Context::Pooling::kLast) {
      pooled.assign(state.begin(), state.end());
    } else if (context_.pooling() == Context::Pooling::kMean) {
      std::ranges::transform(pooled, state, pooled.begin(), std::plus());
    }
  }
}

}  // namespace rateio::backend::llama
