// The life of a sequence in the pool. docs/language-models.md explains its rules.
#include "pool/pool.h"

namespace rateio::pool {

// How long a newcomer to the model can wait. A plain model's is refined as it runs.
void Pool::note_slack(ModelId model, DeviceId device) {
  const ModelSettings& own = settings(model);
  std::optional<Duration> slack = own.slo;
  if (own.language && (slack || own.language->next_token)) {
    slack = std::min(slack.value_or(kLongestDuration),
                     own.language->next_token.value_or(kLongestDuration)) /
            2;
  }
  devices_.set_slack(model, device, own.highest_class, slack);
}

bool Pool::is_held_back(TenantId tenant) const {
  const Quota& quota = quotas_[index_of(tenant)];
  return std::max(quota.spent_until(), quota.throttled_until()) > now_;
}

// Returns whether the result is that of a step that has read a language model's prompts.
bool Pool::open_sequences(RequestId id, const StepResult& result) {
  if (result.next.empty() || !result.next.front().is_feed()) return false;
  Request& request = requests_.at(id);
  Quota& quota = quotas_[index_of(request.terms.tenant)];
  const uint64_t tokens = request.terms.is_free ? 0 : result.prompt_tokens;
  if (const std::optional<Refusal> refusal = quota.token_refusal(tokens, now_)) {
    answer(id, refusal->outcome);
    std::get<Answer>(actions_.back()).retry_after = refusal->retry_after;
    return true;
  }
  quota.count_tokens(tokens, now_);
  request.unused_tokens = tokens;

  Waiting feed = request.terms;
  feed.sheddable = false;
  auto copies = devices_.copies_for(feed);
  const Pace unknown;
  const Pace& pace = copies.empty() ? unknown : copies.front().pace;
  Time turn;
  for (const Step& step : result.next) {
    feed.step = step;
    // A request with many prompts does not stand before every one that comes after it.
    turn = std::max(turn, feed.arrived) + (turn_of_prompt(feed, pace) - feed.arrived);
    sequences_.add(feed, turn);
    add(request, feed);
  }
  if (const std::optional<Duration> slo = feed.slo(); slo && request.terms.sheddable) {
    sequences_.begin_by(id, feed.deadline - std::min(pace.alone(result.next.front()), *slo / 2));
  }
  return true;
}

void Pool::advance(Sequence& sequence, const StepResult::Fed& fed) {
  Waiting& next = sequence.next;
  const RequestId id = next.request;
  Request& request = requests_.at(id);
  if (fed.has_gained && !next.is_free) quotas_[index_of(next.tenant)].count_tokens(1, now_);
  if (fed.has_gained && !request.cause) request.cause = cause_of_miss(request, Outcome::kDone);
  if (fed.has_ended) {
    sequence.has_run = false;
    end_sequence(next.sequence());
    if (--request.open_steps == 0) answer(id, Outcome::kDone);
    return;
  }
  if (fed.has_gained) {
    ++sequence.tokens;
    residency_.lend(next.tenant,
                    sequences_.stage(next.step.model, *next.device)->capacity.cell_size, +1);
    const ModelSettings& model = settings(next.step.model);
    const bool has_slo = model.language->next_token && next.work_class == model.highest_class;
    next.arrived = now_;
    next.deadline = has_slo ? now_ + *model.language->next_token : kNever;
  }
  next.step.rows = std::clamp(fed.pending, 1U, sequence.tokens);
  next.step.position = sequence.tokens - next.step.rows;
  if (next.step.kind != Step::Kind::kEmbed) {
    const bool decodes =
        next.step.rows == 1 && (fed.has_gained || next.step.kind == Step::Kind::kDecode);
    next.step.kind = decodes ? Step::Kind::kDecode : Step::Kind::kPrompt;
  }
  price(next);
  add(request, next);
}

// Requires that its feed is in no queue.
void Pool::end_sequence(SequenceId id) {
  const Sequence sequence = sequences_.at(id);
  Stage* stage =
      sequence.hold ? sequences_.stage(sequence.next.step.model, sequence.hold->device) : nullptr;
  if (stage != nullptr && sequence.is_seated) {
    std::erase(stage->seated, &sequences_.at(id));
    residency_.lend(sequence.next.tenant, {sequence.tokens * stage->capacity.cell_size.count}, -1);
  }
  sequences_.erase(id);
  next_seating_ = now_;
  if (stage == nullptr) return;
  if (sequence.has_run) stage->departures.ended.push_back(id);
  stage->lingering = stage->lingering + sequence.parked;
  if (--stage->residents == 0 && devices_.copy(stage->model, stage->device)->is_draining) {
    close_stage(*stage);
  }
  residency_.let_go(*sequence.hold);
}

// A copy that is evicted finishes the sequences that it has.
void Pool::withdraw(const Withdrawn& gone) {
  const Stage* stage = sequences_.stage(gone.model, gone.device);
  if (stage == nullptr) {
    devices_.withdraw(gone.model, gone.device);
    note_held(gone.model, gone.device, false);
  } else if (stage->residents == 0) {
    close_stage(*stage);
  } else {
    devices_.copy(gone.model, gone.device)->is_draining = true;
    next_seating_ = now_;
  }
}

void Pool::lose_stages(const std::function<bool(const Stage&)>& is_lost) {
  std::set<RequestId> lost;
  for (const auto& [key, stage] : sequences_.stages()) {
    if (is_lost(stage)) lost.merge(sequences_.requests_on(stage));
  }
  for (const RequestId id : lost) answer(id, Outcome::kInterrupted);
}

void Pool::close_stage(const Stage& stage) {
  if (!devices_.is_card(stage.device)) residency_.lend(stage.device, stage.parked, -1);
  devices_.withdraw(stage.model, stage.device);
  note_held(stage.model, stage.device, false);
  sequences_.stages().erase({stage.model, stage.device});
}

// A quota could keep them for hours, and with them the copy that others are waiting to be rid of.
void Pool::refuse_throttled_on_draining_copies() {
  std::set<RequestId> requests;
  for (const auto& [key, stage] : sequences_.stages()) {
    if (devices_.copy(stage.model, stage.device)->is_draining)
      requests.merge(sequences_.requests_on(stage));
  }
  for (const RequestId id : requests) refuse_if_throttled(id);
}

void Pool::refuse_if_throttled(RequestId id) {
  const Time until = quotas_[index_of(requests_.at(id).terms.tenant)].throttled_until();
  if (until <= now_) return;
  answer(id, Outcome::kOverTokenQuota);
  std::get<Answer>(actions_.back()).retry_after = until - now_;
}

// A request is refused when it is too late to begin, if other requests are what it has waited for.
void Pool::shed_late_prompts() {
  auto& starts = sequences_.latest_starts();
  while (!starts.empty() && starts.begin()->first <= now_) {
    const RequestId id = starts.extract(starts.begin()).value().second;
    const Waiting terms = requests_.at(id).terms;
    if (devices_.copies_for(terms).empty()) continue;
    const Waiting* seated = backlog(terms).find(id);
    const auto is_another_prompt = [&](const Sequence* other) {
      return other->next.request != id && other->next.step.kind != Step::Kind::kDecode &&
             other->next.work_class == terms.work_class;
    };
    if (seated != nullptr &&
        (is_within_share(*seated) ||
         std::ranges::none_of(sequences_.stage(terms.step.model, *seated->device)->seated,
                              is_another_prompt))) {
      continue;
    }
    note_shed(terms);
    answer(id, Outcome::kShed);
  }
  if (!starts.empty()) wake_by(starts.begin()->first);
}

}  // namespace rateio::pool
