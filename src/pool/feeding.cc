// The pool's rules for a language model's runs: when one may start, on which lanes, and for how
// long.
#include "pool/pool.h"

namespace rateio::pool {
namespace {

// For a run of prompts alone, with no SLO on the first token.
constexpr Duration kLongestUnasked = std::chrono::seconds(2);
// After a long one has been stopped for another tenant, they stay short for this long.
constexpr Duration kShortAfterAStop = std::chrono::seconds(5);

// After each run.
constexpr double kDisturbanceLeft = 0.995;

// Waking a thread costs more than it would do of a run shorter than this.
constexpr Duration kLeastForALane = std::chrono::microseconds(500);

// Between two runs of feeds.
constexpr Duration kMostSpentOpening = std::chrono::milliseconds(8);
constexpr Duration kOpeningAwaited = std::chrono::milliseconds(2);

// A run's threads meet hundreds of times, so if other processes take their cores, fewer are
// quicker.
void watch_for_contention(Stage& stage, int64_t cores, const Lane::Occupant& timing,
                          Duration cpu_time, Time now) {
  constexpr Duration kNarrowFor = std::chrono::seconds(3);
  const bool was_starved = cores > 1 && timing.paused == Duration::zero() &&
                           timing.progress > kLongStep && timing.progress > 2 * cpu_time / cores;
  stage.starved_runs = was_starved ? stage.starved_runs + 1 : 0;
  if (!was_starved || (stage.starved_runs < 2 && timing.progress < kLongestAmongOthers)) return;
  stage.narrow_lanes = cores / 2;
  stage.narrow_until = now + kNarrowFor + timing.progress;
}

bool embeds(const Waiting& feed) { return feed.step.kind == Step::Kind::kEmbed; }

}  // namespace

bool Pool::may_feed(const Waiting& waiting, const Opening& opening) {
  if (const Time until = quotas_[index_of(waiting.tenant)].throttled_until(); until > now_) {
    wake_by(until);
    return false;
  }
  const Stage& stage = *sequences_.stage(waiting.step.model, opening.device);
  if (stage.run) {
    // A lower class's run cannot so much as stop unless it is left its lanes.
    const Run& run = runs_.at(*stage.run);
    return run.cancelled && run.steps.front().work_class > waiting.work_class &&
           !devices_.is_card(run.device) && opening.lane != nullptr && !opening.overtakes &&
           std::ranges::contains(opening.lane->occupants(), *stage.run, &Lane::Occupant::run);
  }
  const auto has_its_own_turn = [&](DeviceId wing) {
    return wings_.at(wing).served_guest_last &&
           std::ranges::any_of(waits_.groups(), [&](const auto& group) {
             const Waiting& other = group.second.sample;
             return other.work_class <= waiting.work_class && !is_held_back(other.tenant) &&
                    !cramped_.contains(group.first) && devices_.copy_for(other, wing) != nullptr &&
                    (!other.step.is_feed() || settings(other.step.model).language->wings.empty());
           });
  };
  return std::ranges::none_of(settings(stage.model).language->wings, has_its_own_turn);
}

// Returns whether all of the model's further cards are free. If not, they start nothing else.
bool Pool::keep_wings(const Waiting& head) {
  const ModelSettings& model = settings(head.step.model);
  const auto is_free = [&](DeviceId wing) {
    const Lane& lane = devices_.lanes(wing).front();
    const bool needs_it_alone = model.sandbox && !settings_.mps;
    return lane.is_open_to(head.work_class) && (!needs_it_alone || lane.occupants().empty()) &&
           !must_wait_for_a_process(head, wing);
  };
  if (std::ranges::all_of(model.language->wings, is_free)) return true;
  for (const DeviceId wing : model.language->wings) wings_.at(wing).kept_from = head.work_class;
  return false;
}

std::vector<Place> Pool::more_lanes_for(const Waiting& head, const Opening& opening,
                                        bool others_wait) {
  const ModelSettings::Language& language = *settings(head.step.model).language;
  std::vector<Place> places;
  for (const DeviceId wing : language.wings) {
    places.push_back({wing});
    wings_.at(wing).served_guest_last = true;
  }
  if (devices_.is_card(opening.device) || opening.overtakes) return places;

  const std::span<const Lane> lanes = devices_.lanes(opening.device);
  size_t most = std::min<size_t>(language.threads, others_wait ? lanes.size() / 2 : lanes.size());
  const Stage& stage = *sequences_.stage(head.step.model, opening.device);
  if (now_ < stage.narrow_until) most = std::min(most, stage.narrow_lanes);
  const Pace& pace = devices_.copy(head.step.model, opening.device)->pace;
  if (pace.is_known()) {
    const Duration on_one = pace.typical({std::min(head.step.rows, 64U)}, 1);
    most = std::min<size_t>(most, on_one / kLeastForALane);
  }
  // Empty lanes first.
  for (const bool is_empty : {true, false}) {
    for (size_t index = 0; index < lanes.size() && places.size() + 1 < most; ++index) {
      const Lane& lane = lanes[index];
      if (&lane != opening.lane && lane.is_open_to(head.work_class) &&
          lane.occupants().empty() == is_empty) {
        places.push_back({opening.device, index});
      }
    }
  }
  return places;
}

// The head's tenant first, and then the others in turn.
std::vector<Claim> Pool::gather_claims(const Stage& stage, const Waiting& head,
                                       const Opening& opening) {
  std::vector<Claim> claims{{head.tenant}};
  for (const Sequence* sequence : stage.seated) {
    const Waiting& feed = sequence->next;

    if (feed.work_class != head.work_class || embeds(feed) != embeds(head) ||
        is_held_back(feed.tenant)) {
      continue;
    }
    auto claim = std::ranges::find(claims, feed.tenant, &Claim::tenant);
    if (claim == claims.end()) claim = claims.insert(claim, {feed.tenant});
    claim->feeds.push_back(backlog(feed).find(feed.sequence()));
  }
  const Shares& shares = queue(head.work_class).shares(opening.device);
  const std::span others = std::span(claims).subspan(1);
  std::ranges::sort(others, {}, [&](const Claim& claim) { return shares.turn(claim.tenant); });
  for (Claim& claim : others) claim.is_ahead = shares.is_ahead_of(claim.tenant, head.tenant);
  return claims;
}

ChunkLimits Pool::chunk_limits(const Waiting& head, const Opening& opening,
                               bool others_wait) const {
  const ModelId id = head.step.model;
  const ModelSettings& model = settings(id);
  const Class own = head.work_class;
  const bool is_card = devices_.is_card(opening.device);
  ChunkLimits limits{
      .now = now_, .longest_alone = kLongestUnasked, .least_alone = is_card ? 0 : kTokensInATile};
  if (own == model.highest_class) {
    limits.next_token = model.language->next_token;
    if (model.slo) limits.longest_alone = *model.slo / 2;
  }
  const auto is_stream = [&](const Sequence* sequence) {
    return sequence->next.work_class == own && sequence->next.step.kind == Step::Kind::kDecode;
  };
  // Streams cannot share a run with embeddings, but they wait for it all the same.
  if (std::ranges::any_of(sequences_.stages().at({id, opening.device}).seated, is_stream)) {
    limits.longest_alone = limits.next_token.value_or(kLongestAmongOthers) / 2;
    limits.least_alone = 0;
  }
  if (others_wait || queue(own).shares(opening.device).part(head.tenant) < 0.999) {
    limits.longest_alone = std::min(limits.longest_alone, kLongestAmongOthers);
    limits.least_alone = 0;
  }

  std::vector<DeviceId> devices = model.language->wings;
  devices.push_back(opening.device);
  // On cores, online work pauses a lower class, and overtakes its own.
  const bool is_overtaken =
      own == Class::kOnline && model.interruptible && !is_card && !others_wait;
  for (const DeviceId device : devices) {
    for (const Class higher : std::span(kClasses).first(index_of(own))) {
      if (higher == Class::kOnline && !is_card) continue;
      limits.longest = std::min(limits.longest,
                                devices_.tightest_slack(device, higher).value_or(limits.longest));
    }
    if (const auto slack = devices_.tightest_slack(device, own, id); slack && !is_overtaken) {
      limits.longest = std::min(limits.longest, *slack / 2);
    }
  }
  if (opening.overtakes) limits.longest = std::min(limits.longest, opening.outlook / 2);
  if (opening.lane->kept_for()) {
    limits.longest = std::min(limits.longest, opening.lane->slice_ends() - now_);
  }
  return limits;
}

// Streams are always due sooner than a new request, which has to be tokenised before it can join
// them. So that goes between two of their runs, and the next one waits a moment to include it.
Pool::Progress Pool::let_requests_in(Stage& stage, const Opening& opening, const Choice& choice) {
  if (opening.overtakes) return Progress::kNone;
  const Copy& copy = *devices_.copy(stage.model, stage.device);
  const auto is_quick_opening = [&](const Waiting& each) {
    return each.step.model == stage.model && !each.step.is_feed() &&
           devices_.copy_for(each, stage.device) != nullptr && copy.typical(each.step) <= kLongStep;
  };
  for (const auto& [key, group] : waits_.groups()) {
    const auto [tenant, model, work_class] = key;
    if (stage.spent_opening >= kMostSpentOpening) break;
    if (model != stage.model || work_class != opening.work_class || is_held_back(tenant)) continue;
    for (const bool background : {false, true}) {
      const Waiting* step = backlog(group.sample).first(background, is_quick_opening);
      if (step == nullptr) continue;
      stage.spent_opening += std::max(copy.typical(step->step), kLeastForALane);
      start({&step, 1}, opening, {step, choice.owed});
      return Progress::kMade;
    }
  }
  for (const Lane& lane : devices_.lanes(stage.device)) {
    for (const Lane::Occupant& timing : lane.occupants()) {
      const Time until = timing.started + kOpeningAwaited;
      if (until > now_ && timing.work_class == opening.work_class &&
          stage.spent_opening < kMostSpentOpening &&
          runs_.at(timing.run).steps.front().step.model == stage.model) {
        stage.spent_opening += kLeastForALane;
        wake_by(until);
        return Progress::kWaitingForMore;
      }
    }
  }
  return Progress::kNone;
}

// A tenant's embeddings and its streams cannot share a run, so they take turns.
const Waiting& Pool::alternate(const Stage& stage, const Waiting& head) const {
  const auto other = std::ranges::find_if(stage.seated, [&](const Sequence* sequence) {
    return embeds(sequence->next) != embeds(head) && key_of(sequence->next) == key_of(head);
  });
  const bool changes = embeds(head) == stage.embedded_last && other != stage.seated.end();
  return *backlog(head).find((changes ? (*other)->next : head).sequence());
}

Pool::Progress Pool::feed(const Opening& opening, const Choice& choice) {
  const ModelId model = choice.head->step.model;
  Stage& stage = *sequences_.stage(model, opening.device);
  if (stage.run) return Progress::kWaitingForMore;
  if (const Progress made = let_requests_in(stage, opening, choice); made != Progress::kNone)
    return made;
  const Waiting& head = alternate(stage, *choice.head);
  if (!keep_wings(head)) return Progress::kWaitingForMore;
  stage.spent_opening = {};
  stage.embedded_last = embeds(head);

  const bool others_wait = std::ranges::any_of(waits_.groups(), [&](const auto& group) {
    const Waiting& other = group.second.sample;
    return other.work_class == head.work_class && other.step.model != model &&
           !is_held_back(other.tenant) && devices_.copy_for(other, opening.device) != nullptr;
  });
  std::vector<Place> more_lanes = more_lanes_for(head, opening, others_wait);
  const Pace& pace = devices_.copy(model, opening.device)->pace;
  ChunkLimits limits = chunk_limits(head, opening, others_wait);
  limits.capacity = stage.capacity;
  limits.disturbance = stage.disturbance;
  limits.lanes = 1 + more_lanes.size();
  const bool was_stopped = stage.stopped_at > now_ - kShortAfterAStop;
  if (was_stopped) limits.least_alone = 0;
  if (was_stopped || limits.lanes < std::min<size_t>(devices_.lanes(opening.device).size(),
                                                     settings(model).language->threads)) {
    limits.longest_alone = std::min(limits.longest_alone, kLongestAmongOthers);
  }
  const Chunk chunk = plan_chunk(gather_claims(stage, head, opening), pace, limits);

  const Feeding feeding{chunk, std::move(more_lanes), pace.typical(chunk.all, limits.lanes),
                        pace.promise(chunk.all, limits.lanes)};
  Shares& shares = queue(opening.work_class).shares(opening.device);
  // What cost nobody anything is not held against them later.
  if (!others_wait) {
    for (const TenantId rider : chunk.riders) shares.reach_turn_of(rider);
  }
  StartRun& action = start(chunk.feeds, opening, choice, &feeding);
  action.departures = std::exchange(stage.departures, {});
  stage.run = action.run;
  stage.reading_since = std::min(stage.reading_since, now_);
  Bytes freed = std::exchange(stage.lingering, {});
  for (StartRun::Member& member : action.steps) {
    Sequence& sequence = sequences_.at({member.request, member.tag});
    member.most_tokens = sequence.most_tokens;
    sequence.has_run = true;
    freed = freed + std::exchange(sequence.parked, {});
    sequences_.begin(member.request);
    requests_.at(member.request).unused_tokens = 0;
  }
  stage.parked = stage.parked - freed;
  if (!devices_.is_card(stage.device)) residency_.lend(stage.device, freed, -1);
  for (const Run::Part& part : runs_.at(action.run).parts) {
    shares.offer(part.tenant, part.estimate, now_);
  }
  shares.share_out(lanes_left_to(opening.work_class, opening.device), now_);
  return Progress::kMade;
}

// Before the run is billed: a feed may have needed fewer tokens than it was given.
void Pool::finish_feeds(Run& run, const RunFinished& event, const Lane::Occupant& timing) {
  const Waiting& head = run.steps.front();
  Stage* stage = sequences_.stage(head.step.model, run.device);
  if (stage != nullptr && stage->run == event.run) {
    stage->run.reset();
    watch_for_contention(*stage, cores_of(run), timing, event.device_time, now_);
    if (!run.cancelled || stage->seated.empty()) stage->reading_since = kNever;
    stage->disturbance = scaled(stage->disturbance, kDisturbanceLeft);
    // Attention may also slow down sooner than the model's shape suggests.
    const Duration overrun = std::max(Duration::zero(), timing.progress - run.promised);
    if (head.work_class == Class::kOnline && head.step.kind == Step::Kind::kDecode) {
      stage->disturbance = std::max(stage->disturbance, timing.paused + overrun);
    }
  }
  next_seating_ = now_;
  if (!event.complete || run.cancelled) return;

  Tokens tokens;
  for (size_t i = 0; i < run.steps.size(); ++i) {
    Step& step = run.steps[i].step;
    const StepResult::Fed& fed = event.results[i].fed;
    step.rows = std::clamp(fed.tokens, 1U, step.rows);
    if (requests_.contains(run.steps[i].request)) {
      // Some may have come from an earlier sequence.
      const uint32_t all = sequences_.at(run.steps[i].sequence()).tokens;
      const uint32_t left = fed.has_gained || fed.has_ended ? 0 : fed.pending;
      step.position = all - std::min(all, left + step.rows);
    }
    tokens = tokens.with(step, step.rows);
  }
  Pace& pace = devices_.known_copy(head.step.model, run.device).pace;
  const bool is_card = devices_.is_card(run.device);
  // A paused run's CPU time says how long it needed, unless its other threads spun meanwhile.
  if (timing.paused > timing.progress / 8 && (is_card || cores_of(run) > 1) && pace.is_known())
    return;
  const bool goes_by_clock =
      is_card || (timing.paused == Duration::zero() && head.work_class == Class::kOnline);
  pace.observe(tokens, 1 + run.more_lanes.size(),
               goes_by_clock ? timing.progress + timing.paused : event.device_time / cores_of(run));
}

}  // namespace rateio::pool
