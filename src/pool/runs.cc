// The life of a run in the pool, and its bill.
#include <utility>

#include "base/check.h"
#include "pool/pool.h"

namespace rateio::pool {
namespace {

// Members pay by the input that they brought, so padding is shared out too.
double weight_of(const Waiting& member) {
  return static_cast<double>(member.step.rows) * static_cast<double>(member.step.row_size);
}

// The actions from `first` on are the charges of one run.
void add_charge(std::vector<Action>& actions, size_t first, const Charge& more) {
  for (Action& action : std::span(actions).subspan(first)) {
    auto& charge = std::get<Charge>(action);
    if (charge.tenant != more.tenant || charge.model != more.model || charge.device != more.device)
      continue;
    charge.device_time += more.device_time;
    return;
  }
  actions.emplace_back(more);
}

}  // namespace

// The action stays valid until the next one is made.
StartRun& Pool::start(Steps batch, const Opening& opening, const Choice& choice,
                      const Feeding* feeding) {
  const ModelId model = batch.front()->step.model;
  Copy& copy = *devices_.copy(model, opening.device);
  Queue& waiting = queue(opening.work_class);
  const RunId id{next_run_++};
  Run run{.device = opening.device,
          .lane = static_cast<size_t>(opening.lane - devices_.lanes(opening.device).data()),
          .size = size_of(batch)};
  const Duration takes = feeding != nullptr ? feeding->takes : copy.typical(run.size);
  run.promised = feeding != nullptr ? feeding->promised : copy.promise(run.size);
  run.is_cold = std::exchange(copy.is_fresh, false) || copy.predictor.runs() == 0;
  run.lease = lease_for(*batch.front(), run.size, copy);

  if (opening.overtakes) {
    ask_to_yield(*batch.front(), choice.owed, opening);
  } else {
    waiting.shares(opening.device).reach_turn_of(choice.owed);
  }
  const bool is_long = copy.predictor.runs() == 0 ||
                       (feeding != nullptr ? takes : copy.typical(batch.front()->step)) > kLongStep;
  waiting.count_run(*batch.front(), takes);
  models_[index_of(model)].patience.on_start();
  run.seat = opening.lane->occupy(id, opening.work_class, takes, is_long, now_);
  if (const auto wing = wings_.find(run.device); wing != wings_.end()) {
    wing->second.served_guest_last = false;
  }

  StartRun action{.run = id,
                  .model = model,
                  .device = opening.device,
                  .lanes = {opening.lane->id()},
                  .seat = run.seat,
                  .allowance = run.lease.allowance()};
  if (feeding != nullptr) run.more_lanes = feeding->more_lanes;
  for (const auto [device, index] : run.more_lanes) {
    Lane& lane = devices_.lanes(device)[index];
    lane.occupy(id, opening.work_class, takes, is_long, now_);
    action.lanes.push_back(lane.id());
  }
  action.steps.reserve(batch.size());
  run.steps.reserve(batch.size());
  double weight = 0;
  for (const Waiting* next : batch) {
    Waiting& member = run.steps.emplace_back(*next);
    action.steps.push_back({member.request, member.step.tag});
    if (feeding != nullptr) {
      member.step.rows = action.steps.back().tokens = feeding->chunk.tokens[run.steps.size() - 1];
      member.step.row_size = copy.pace.weight_of_token(member.step);
    }
    Request& request = requests_.at(member.request);
    waits_.end(member, request.delays, now_);
    request.run = id;
    if (!member.rank.background) run.deadline = std::min(run.deadline, member.deadline);
    auto part = std::ranges::find(run.parts, member.tenant, &Run::Part::tenant);
    if (part == run.parts.end()) part = run.parts.insert(part, {member.tenant});
    ++part->steps;
    part->fraction += weight_of(member);
    weight += weight_of(member);
  }
  waiting.take(batch, now_);
  for (Run::Part& part : run.parts) {
    part.fraction /= weight;
    part.estimate = scaled(takes * cores_of(run), part.fraction);
    charge(run, part.tenant, part.estimate);
  }
  spare_run_.insert(runs_, runs_.end(), id, std::move(run));
  return std::get<StartRun>(actions_.emplace_back(std::move(action)));
}

// The lanes that it has on its first device.
int64_t Pool::cores_of(const Run& run) const {
  return devices_.is_card(run.device) ? 1 : 1 + std::ssize(run.more_lanes);
}

// A run on several lanes gets on only while it has them all.
Lane::Occupant Pool::release_lanes(RunId id, const Run& run) {
  const auto release = [&](Place place) {
    const std::span<Lane> lanes = devices_.lanes(place.device);
    return lanes.empty() ? Lane::Occupant{} : lanes[place.lane].release(id);
  };
  Lane::Occupant timing = release({run.device, run.lane});
  for (const Place place : run.more_lanes) {
    const Duration more = std::max(Duration::zero(), release(place).paused - timing.paused);
    timing.paused += more;
    timing.progress -= std::min(more, timing.progress);
  }
  return timing;
}

void Pool::bill(Run& run, const RunFinished& event, const Lane::Occupant& timing) {
  // On a card each instant is charged once, to the run on top.
  Duration time_left = devices_.is_card(run.device)
                           ? std::max(Duration::zero(), event.device_time - timing.paused)
                           : event.device_time;
  double weight_left = 0;
  for (const Waiting& member : run.steps) weight_left += weight_of(member);
  const int64_t cards = devices_.is_card(run.device) ? 1 + std::ssize(run.more_lanes) : 1;
  const Waiting& head = run.steps.front();
  const size_t first_charge = actions_.size();
  for (size_t i = 0; i < run.steps.size(); ++i) {
    const Waiting& member = run.steps[i];
    const bool is_last = i + 1 == run.steps.size();
    const Duration bill = is_last ? time_left : scaled(time_left, weight_of(member) / weight_left);
    time_left -= bill;
    weight_left -= weight_of(member);
    std::ranges::find(run.parts, member.tenant, &Run::Part::tenant)->bill += bill;
    for (int64_t card = 0; card < cards; ++card) {
      const DeviceId device = card == 0 ? run.device : run.more_lanes[card - 1].device;
      add_charge(actions_, first_charge,
                 {member.tenant, member.named.value_or(head.step.model), device, head.work_class,
                  bill, head.step.model});
    }
    if (const auto found = requests_.find(member.request); found != requests_.end()) {
      found->second.device_time += bill * cards;
      count_time(found->second, run, timing);
      // It has to run again, perhaps for a neighbour's fault.
      if (!event.complete && run.parts.size() > 1) {
        found->second.running -= timing.progress;
        found->second.delays.behind_others += timing.progress;
      }
    }
  }
  for (const Run::Part& part : run.parts) {
    charge(run, part.tenant, part.bill - part.estimate);
    if (cards > 1 && !head.is_free) {
      quotas_[index_of(part.tenant)].charge(part.bill * (cards - 1), now_);
    }
  }
}

void Pool::on(const RunFinished& event) {
  auto entry = runs_.extract(event.run);
  if (entry.empty()) return;  // Its device was lost.
  Run& run = entry.mapped();
  RATEIO_CHECK(event.results.size() == run.steps.size());
  const Waiting& head = run.steps.front();
  const Lane::Occupant timing = release_lanes(event.run, run);

  if (head.step.is_feed()) {
    finish_feeds(run, event, timing);
  } else if (event.complete) {
    learn(run, event, timing);
  }
  residency_.end_run(run.lease);
  bill(run, event, timing);
  learn_memory(run, event);
  for (size_t i = 0; i < run.steps.size(); ++i) {
    const Waiting& member = run.steps[i];
    if (!requests_.contains(member.request)) continue;
    if (member.step.is_feed() && !event.results[i].failed) {
      advance(sequences_.at(member.sequence()), event.results[i].fed);
    } else {
      advance(member.request, event.results[i]);
    }
  }

  Shares& shares = queue(head.work_class).shares(run.device);
  for (const Run::Part& part : run.parts) shares.note_finished(part.tenant, timing.progress, now_);
  const auto is_at_work = [&](const Lane& lane) {
    return std::ranges::contains(lane.occupants(), head.work_class, &Lane::Occupant::work_class);
  };
  if (shares.order().empty() && std::ranges::none_of(devices_.lanes(run.device), is_at_work)) {
    shares.rest();
  }
  spare_run_.keep(std::move(entry));
}

void Pool::count_time(Request& request, const Run& run, const Lane::Occupant& timing) {
  request.delays.behind_others += run.behind_others;
  request.running += timing.progress;
  const Duration overrun = std::max(Duration::zero(), timing.progress - run.promised);
  (run.is_cold ? request.cold_run : request.overrun) += overrun;
}

// A run that outlasts its estimate is charged as it goes, or its tenant would seem to be owed time.
void Pool::charge_overrun(const Lane::Occupant& timing) {
  if (timing.progress <= timing.expected + kShortestWaitSaved) return;
  Run& run = runs_.at(timing.run);
  for (Run::Part& part : run.parts) {
    const Duration so_far = scaled(timing.progress * cores_of(run), part.fraction);
    charge(run, part.tenant, so_far - std::exchange(part.estimate, so_far));
  }
}

void Pool::charge(const Run& run, TenantId tenant, Duration device_time) {
  queue(run.steps.front().work_class).shares(run.device).charge(tenant, device_time);
  const auto is_charged = [&](const Waiting& step) {
    return step.tenant == tenant && !step.is_free;
  };
  if (!run.steps.front().is_free || std::ranges::any_of(run.steps, is_charged)) {
    quotas_[index_of(tenant)].charge(device_time, now_);
  }
}

void Pool::learn(const Run& run, const RunFinished& event, const Lane::Occupant& timing) {
  const Waiting& head = run.steps.front();
  const ModelId model = head.step.model;
  Predictor& predictor = devices_.known_copy(model, run.device).predictor;
  if (run.is_cold && predictor.runs() > 1) return;
  // The clock also counts what else the core had to do, which the next run will suffer too. For a
  // run that was paused only its CPU time says anything, and on a card there is no such measure.
  Duration took = timing.progress;
  if (devices_.is_card(run.device)) {
    if (timing.paused > timing.progress / 8 && predictor.runs() > 0) return;
    took += timing.paused;
  } else if (timing.paused > Duration::zero() || head.work_class != Class::kOnline) {
    took = event.device_time;
  }
  predictor.observe(run.size.rows, run.size.row_size, took);

  if (const std::optional<Duration> slo = head.slo();
      slo && !settings(model).language && devices_.copy(model, run.device)) {
    devices_.set_slack(model, run.device, head.work_class,
                       *slo - predictor.promise(1, predictor.usual_row_size()));
  }
  // Steps that came before there was anything to go by were priced at nothing, or at a cold run.
  if (predictor.runs() > 2) return;
  for (Queue& each : queues_) {
    each.reprice(model, [&](Waiting& waiting) { price(waiting); }, now_);
  }
}

void Pool::cancel(RunId id, Run& run) {
  run.cancelled = true;
  actions_.emplace_back(CancelRun{id, devices_.lanes(run.device)[run.lane].id(), run.seat});
}

void Pool::cancel_unwanted_runs() {
  const auto is_wanted = [&](const Waiting& member) { return requests_.contains(member.request); };
  for (auto& [id, run] : runs_) {
    if (run.cancelled || std::ranges::any_of(run.steps, is_wanted)) continue;
    cancel(id, run);
  }
}

}  // namespace rateio::pool
