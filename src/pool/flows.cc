// The pool's rules for a flow: a request with steps on several models, and one deadline for all.
#include <utility>

#include "base/check.h"
#include "pool/pool.h"

namespace rateio::pool {
namespace {

void keep_time_for_others(Waiting& waiting, Duration time) {
  for (Time* limit : {&waiting.deadline, &waiting.expiry}) {
    if (*limit == kNever) continue;
    *limit = std::min(*limit, std::max(*limit - time, waiting.arrived + Duration(1)));
  }
}

}  // namespace

void Pool::begin_flow(const Arrived& event) {
  Request request{.terms = terms_of(event), .itinerary = {.bytes = event.step.bytes}};
  Waiting& terms = request.terms;
  terms.named = event.step.model;
  std::vector<Waiting> stops;
  std::vector<Itinerary::Stage>& stages = request.itinerary.stages;
  for (const Stop& stop : event.stops) {
    const Waiting& expected = stops.emplace_back(expect(terms, stop, event.first));
    stages.resize(std::max<size_t>(stages.size(), stop.stages_after + 1));
    Itinerary::Stage& stage = stages[stop.stages_after];
    stage = {std::max(stage.time, expected.alone), stage.cost + expected.cost};
    request.itinerary.unspent += expected.cost;
  }
  if (const std::optional<Refusal> refusal = admit_flow(request, stops)) {
    refuse(terms, *refusal);
    return;
  }
  for (const Stop& stop : event.stops) residency_.note_request(stop.model, terms.work_class);
  ++flows_[{terms.tenant, event.step.model, terms.work_class}];
  if (event.expiry != kNever) expiries_.emplace(event.expiry, event.request);
  RATEIO_CHECK(requests_.emplace(event.request, std::move(request)).second);
  advance(event.request, {.next = event.first});
}

// A stop's steps as one. Those that are yet to come are taken to be of the model's usual size, and
// a model that is not in memory to take no time.
Waiting Pool::expect(const Waiting& terms, const Stop& stop, std::span<const Step> first) const {
  Waiting expected = terms;
  Step& step = expected.step;
  step = {.model = stop.model, .rows = 0, .batch_key = 0, .bytes = terms.step.bytes};
  auto copies = devices_.copies_for(expected);
  for (const Step& known : first) {
    if (known.model != stop.model || known.stages_after != stop.stages_after) continue;
    step.rows += known.rows;
    step.row_size = std::max(step.row_size, known.row_size);
    step.batch_key = known.batch_key;
  }
  const bool is_known = step.rows > 0;
  if (!is_known) step.rows = std::max(1U, stop.rows);
  if (copies.empty()) return expected;
  if (const Predictor& predictor = copies.front().predictor; !is_known && predictor.runs() > 0) {
    step.row_size = predictor.usual_row_size();
  }
  price(expected);
  return expected;
}

// Refuses before the first step what a later one would be refused, so that no work is wasted.
std::optional<Refusal> Pool::admit_flow(Request& request, std::vector<Waiting>& stops) {
  Waiting& terms = request.terms;
  Waiting& dearest = *std::ranges::max_element(stops, {}, &Waiting::cost);
  terms.step = dearest.step;
  bool is_cold = false;
  for (const Waiting& stop : stops) {
    const ModelId model = stop.step.model;
    if (devices_.copies_for(stop).empty()) {
      is_cold = true;
      if (!residency_.is_out_of_reach(model, terms.tenant)) continue;
      return Refusal{.outcome = Outcome::kUnavailable, .about = model};
    }
    if (const std::optional<Shortage> shortage = residency_.over_quota(model, terms.tenant)) {
      return Refusal{Outcome::kModelTooLarge, {}, *shortage, model};
    }
  }
  if (const auto refusal = terms.is_free ? std::nullopt : quota_refusal(terms)) return refusal;

  // The dearest stop is where it would queue, so it is shed as a request for that model would be
  // which had only the time that the other stages leave.
  const ModelSettings& named = settings(*terms.named);
  keep_time_for_others(dearest, request.itinerary.last(SIZE_MAX).time - dearest.alone);
  const bool has_late_steps = backlog(dearest).totals(dearest.step.model).background_steps > 0;
  terms.sheddable = dearest.sheddable =
      terms.slo() && !is_cold && named.shed &&
      (has_late_steps || !is_due_a_trial(dearest, *dearest.slo()));
  for (const Waiting& stop : stops) add_demand(stop);
  if (flows_[{terms.tenant, *terms.named, terms.work_class}] >= named.max_queue) {
    return Refusal{Outcome::kQueueFull, backlog_time(terms)};
  }
  for (const Waiting& stop : stops) {
    std::optional<Refusal> refusal = overload_refusal(stop);
    if (!refusal) continue;
    if (refusal->outcome == Outcome::kQueueFull) refusal->about = stop.step.model;
    return refusal;
  }
  if (!terms.is_free) quotas_[index_of(terms.tenant)].count_request(now_);
  return std::nullopt;
}

void Pool::on(const Awaited& event) {
  const auto request = requests_.find(event.request);
  if (request == requests_.end()) return;
  const std::vector<ColdSteps::Entry> entries = cold_.take(event.request);
  for (const ColdSteps::Entry& entry : entries) {
    if (entry.waiting.step.model != event.model) cold_.add(entry.waiting, entry.since);
  }
  if (entries.size() == 1) request->second.delays.loading += now_ - entries.front().since;
  advance(event.request, event.result);
}

// What a step yields may be far more than what came in, so it has to pass the tenant's limits too.
// If it does not, the request has been answered.
bool Pool::may_go_on(Request& request, const StepResult& result) {
  const Waiting& terms = request.terms;
  if (terms.is_free) return true;
  Quota& quota = quotas_[index_of(terms.tenant)];
  std::optional<Refusal> refusal;
  if (result.prompt_tokens > 0) refusal = quota.token_refusal(result.prompt_tokens, now_);
  Bytes bytes;
  for (const Step& step : result.next) bytes = bytes + step.bytes;
  if (!refusal && bytes > request.itinerary.bytes) {
    refusal = size_refusal(terms, request.itinerary.bytes = bytes);
  }
  if (!refusal) {
    if (result.prompt_tokens > 0) quota.count_tokens(result.prompt_tokens, now_);
    return true;
  }
  answer(terms.request, refusal->outcome);
  std::get<Answer>(actions_.back()).retry_after = refusal->retry_after;
  return false;
}

// Prices a step, and gives it its own part of the request's terms.
void Pool::follow_itinerary(Request& request, Waiting& waiting) {
  Itinerary& itinerary = request.itinerary;
  const Step& step = waiting.step;
  const Itinerary::Stage later = itinerary.last(step.stages_after);
  waiting.later = later.time;
  keep_time_for_others(waiting, later.time);
  price(waiting);
  if (step.stages_after < itinerary.stages_left) {
    itinerary.stages_left = step.stages_after;
    waiting.later_cost = later.cost;
  }
  // What one model lacked says nothing of the next.
  waiting.memory = std::exchange(request.terms.memory, {});
  if (step.is_retry) return;

  models_[index_of(step.model)].patience.on_arrival(now_);
  Waiting unforeseen = waiting;
  unforeseen.cost -= std::min(waiting.cost, itinerary.unspent);
  itinerary.unspent -= waiting.cost - unforeseen.cost;
  if (unforeseen.cost > Duration::zero()) add_demand(unforeseen);
  // Shedding it pays for as long as that saves more work than it throws away.
  waiting.sheddable = request.terms.sheddable && request.delays.loading == Duration::zero() &&
                      request.device_time <= waiting.cost + later.cost;
  // As for any request that is answered late rather than shed, its order is kept.
  waiting.rank.background =
      !settings(*waiting.named).shed && backlog(waiting).totals(step.model).background_steps > 0;
}

}  // namespace rateio::pool
