// The engine's side of language models: it turns the pool's runs into scripts, and what comes of
// them into elements of replies.
#include "base/clock.h"
#include "engine/engine.h"
#include "pool/served_class.h"

namespace rateio::engine {

void Engine::write_script(pool::StartRun& action, RunOrder& order) {
  if (!action.departures) {
    order.opening = pending_.at(action.steps.front().request).job.ask;
    return;
  }
  auto& [ended, parked, dropped] = *action.departures;
  if (!parked.empty() || !dropped.empty()) {
    token_metrics_.count_displaced(action.model, parked.size(), dropped.size());
  }
  language::Script& script =
      order.script.emplace(std::move(ended), std::move(parked), std::move(dropped));
  for (const pool::StartRun::Member& member : action.steps) {
    Pending& pending = pending_.at(member.request);
    script.feeds.push_back(pending.speech->dialogue.feed(pending.job, member));
  }
  if (devices_[index_of(action.device)].cuda_index) return;
  order.more_lanes.assign(action.lanes.begin() + 1, action.lanes.end());
}

pool::StepResult Engine::follow(Pending& pending, const pool::StartRun& run, RunReport& report,
                                size_t member, Outbox& outbox) {
  const Job& job = pending.job;
  const config::Model& model = catalog_->model(run.model);
  if (!report.outputs) {
    if (!run.departures && report.mishap == RunReport::Mishap::kNotLoaded) {
      return {.next = {Dialogue::opening_step(job)}};
    }
    const Error& error = report.outputs.error();
    const bool is_refusal = error.code == Code::kInvalid || error.code == Code::kTooLarge;
    pending.reply = fail(error.code, "{} {}: {}", describe(model),
                         is_refusal ? "rejects this request" : "failed", error.message);
    return {.failed = true};
  }
  Speech& speech = *pending.speech;
  if (std::exchange(speech.last_run, report.run) != report.run) {
    speech.compute += report.took - report.paused;
  }
  if (!run.departures) return speech.dialogue.open(job, std::move(report.opened));

  const Time at = now();
  const bool is_first = !speech.dialogue.first_output();
  const Dialogue::Noted noted =
      speech.dialogue.note(run.steps[member].tag, std::move(report.progress[member]), at);
  const language::Usage& usage = speech.dialogue.usage();
  const language::Usage before = std::exchange(speech.counted, usage);
  const Class served_as = pool::served_class(job.asked_class, catalog_->tenant(job.tenant), model);
  const telemetry::TokenCount count{
      .input = usage.prompt_tokens - before.prompt_tokens,
      .cached = usage.cached_tokens - before.cached_tokens,
      .output = usage.completion_tokens - before.completion_tokens,
      .first_token = is_first && noted.has_output ? std::optional(at - job.arrived) : std::nullopt,
      .gap = noted.gap,
      .next_token_slo =
          served_as == model.highest_class ? model.language->next_token : std::nullopt};
  if (!job.is_shadow) token_metrics_.count(run.model, job.tenant, count);
  for (Observer* observer : observers_) observer->on_tokens(job, run.device, count);
  if (noted.result.fed.has_ended) ++inferences_[index_of(run.device)];
  if (std::vector<language::Piece> pieces = speech.dialogue.take_pieces(); !pieces.empty()) {
    speech.outlet->put(Reply{.pieces = std::move(pieces), .is_last = false});
    outbox.outlets.push_back(speech.outlet);
  }
  return noted.result;
}

// Requires the lock.
std::vector<telemetry::CacheUse> Engine::cache_use() const {
  std::vector<telemetry::CacheUse> uses;
  for (const auto& [key, stage] : pool_.sequences().stages()) {
    telemetry::CacheUse& use =
        uses.emplace_back(stage.model, stage.device, stage.capacity.cells, stage.parked);
    for (const pool::Sequence* sequence : stage.seated) {
      use.by_tenant[sequence->next.tenant].cells += sequence->tokens;
      ++use.by_tenant[sequence->next.tenant].sequences;
    }
  }
  return uses;
}

}  // namespace rateio::engine
