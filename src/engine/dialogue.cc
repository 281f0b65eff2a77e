#include "engine/dialogue.h"

#include <algorithm>

namespace rateio::engine {
namespace {

// Even a short prompt has a template to go through.
constexpr uint64_t kLeastOpening = 1024;

}  // namespace

pool::Step Dialogue::opening_step(const Job& job) {
  pool::Step step{.model = job.step.model, .row_size = kLeastOpening, .bytes = job.step.bytes};
  for (const language::Prompt& prompt : job.ask->prompts) step.row_size += prompt.text.size();
  if (const auto& constraint = job.ask->manner.constraint)
    step.row_size += constraint->grammar.size();
  return step;
}

pool::StepResult Dialogue::open(const Job& job, language::Opened opened) {
  using enum pool::Step::Kind;
  const bool embeds = job.ask->task == language::Ask::Task::kEmbed;
  choices_ = job.ask->choices;
  prompts_ = std::move(opened.prompts);
  sequences_.resize(prompts_.size() * choices_);
  pool::StepResult result;
  for (const auto& prompt : prompts_) result.prompt_tokens += prompt.size();
  for (uint32_t index = 0; index < sequences_.size(); ++index) {
    result.next.push_back({.model = job.step.model,
                           .rows = static_cast<uint32_t>(prompts_[index / choices_].size()),
                           .tag = index,
                           .kind = embeds ? kEmbed : kPrompt});
  }
  return result;
}

language::Script::Feed Dialogue::feed(const Job& job, const pool::StartRun::Member& member) {
  language::Script::Feed feed{{member.request, member.tag}, member.tokens};
  if (std::exchange(sequences_[member.tag].has_started, true)) return feed;
  const std::vector<language::Token>& prompt = prompts_[member.tag / choices_];
  if (member.tag % choices_ == 0) usage_.prompt_tokens += prompt.size();
  const auto length = static_cast<uint32_t>(prompt.size());
  const uint32_t room = std::max(member.most_tokens, length + 1) - length;
  feed.start = {job.tenant, job.ask->task, prompt,
                std::min(job.ask->max_tokens.value_or(room), room), job.ask->manner};
  return feed;
}

Dialogue::Noted Dialogue::note(uint32_t index, language::Progress progress, Time now) {
  const bool has_ended = progress.piece.finish != language::Finish::kNotYet;
  Noted noted{{.fed = {progress.fed, progress.pending, progress.has_gained, has_ended}},
              progress.has_gained || has_ended};
  if (index % choices_ == 0) usage_.cached_tokens += progress.cached;
  if (progress.has_gained) ++usage_.completion_tokens;
  if (!noted.has_output) return noted;
  if (const std::optional<Time> last = std::exchange(sequences_[index].last_token, now)) {
    noted.gap = now - *last;
  }
  if (!first_output_ || has_ended || !progress.piece.text.empty()) {
    pieces_.push_back(std::move(progress.piece));
  }
  first_output_ = first_output_.value_or(now);
  return noted;
}

pool::Capacity capacity_of(const language::Traits& traits, Bytes cache) {
  const uint64_t beside_cells =
      cache.count - std::min(cache.count, traits.cells * traits.cell_size.count);
  return {traits.context,    traits.cells,
          traits.cell_size,  traits.sequences,
          traits.chunk,      std::max(1U, traits.attention_tokens),
          traits.is_encoder, {beside_cells / traits.sequences}};
}

}  // namespace rateio::engine
