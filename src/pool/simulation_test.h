// A pool on a simulated clock, with lanes that take as long as the test says. After every decision
// it checks what must always hold, whatever the test is about.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <random>

#include "pool/pool.h"
#include "pool/simulated_cache_test.h"

namespace rateio::pool {

using namespace std::chrono_literals;

class Simulation {
 public:
  struct Record {
    Arrived arrived;
    Class highest_class = Class::kOnline;
    // The steps that it has been given and that have not finished, by tag.
    std::map<uint32_t, Step> open_steps;
    std::optional<Answer> answer;
    Time answered;
    // For a language model, with when each token came.
    Prompting prompting;
    std::vector<Time> tokens;

    Duration latency() const { return answered - arrived.at; }
  };

  struct RunRecord {
    StartRun start;
    uint32_t rows = 0;
    uint64_t row_size = 0;
    Time started;
    Duration work{};
    Duration left{};
    // The part of its lane that it has now.
    double speed = 1;
    Time ended = kNever;
    bool cancelled = false;
    uint32_t overtakers = 0;
    WeightsId weights{};
    // What it holds, and whether it wanted more than it was allowed.
    Bytes memory;
    bool out_of_memory = false;
  };

  // Like a small encoder on a core: 5 ms alone, and 2.7 ms a row in a batch of 8.
  std::function<Duration(ModelId, uint32_t rows)> run_time = [](ModelId, uint32_t rows) {
    return 2600us + 2400us * rows;
  };
  // In place of `run_time`, where the device or the size of a row matters.
  std::function<Duration(const RunRecord&)> work;
  std::function<bool(const LoadModel&)> loads = [](const LoadModel&) { return true; };
  std::function<Footprint(ModelId)> footprint = [](ModelId) { return Footprint{}; };
  // With kLongestDuration, it hangs.
  std::function<Duration(const LoadModel&)> load_time = [](const LoadModel&) { return 0ns; };
  std::function<Bytes(const RunRecord&)> working_memory = [](const RunRecord&) { return Bytes{}; };
  bool runs_take_turns = false;
  std::optional<uint32_t> instances;
  // The part of a run's time that the threads of a wide one spend on their cores.
  double wide_runs_get = 1;
  std::function<StepResult(const Step&)> step_result = [](const Step&) { return StepResult{}; };
  std::function<void(const Record&)> on_answer;
  // Of every language model. By default like a small one on cores: 16 ms a token on two of them.
  Capacity capacity{.context = 2048,
                    .cells = 8192,
                    .cell_size = {1},
                    .seats = 32,
                    .chunk = 512,
                    .attention_tokens = 1'000'000};
  std::function<Duration(uint32_t tokens, size_t lanes)> token_time = [](uint32_t tokens,
                                                                         size_t lanes) {
    return Duration(22ms + 10ms * tokens) / static_cast<int64_t>(lanes);
  };

  std::vector<Record> requests;  // By id.
  std::vector<RunRecord> runs;   // By id.
  std::vector<LoadModel> loaded;
  std::vector<Withdrawn> withdrawn;
  std::vector<UnloadModel> unloaded;
  std::map<std::pair<ModelId, DeviceId>, WeightsId> copies;
  std::map<std::pair<ModelId, DeviceId>, SimulatedCache> caches;
  // On any one device.
  Bytes most_held;
  size_t loads_timed_out = 0;
  bool has_preloaded = false;
  std::map<TenantId, Duration> charged;
  std::map<ModelId, Duration> charged_for;
  // By tenant and holder.
  std::map<std::pair<TenantId, TenantId>, Duration> waited;
  size_t waits_told = 0;

  explicit Simulation(const Configured& settings, uint32_t max_batch = 32) : max_batch_(max_batch) {
    tell(settings);
  }

  // With no settings yet, so that what it loads at the start can be described first.
  Simulation() = default;

  Time now() const { return now_; }
  const Residency& residency() const { return pool_.residency(); }
  const Sequences& sequences() const { return pool_.sequences(); }
  const Record& operator[](RequestId id) const { return requests[index_of(id)]; }

  // Tells the pool of an arrival, but leaves the decision to the next event or wait.
  RequestId send(Step step = {.batch_key = 0}, std::optional<Duration> timeout = {},
                 TenantId tenant = {}) {
    return submit({.tenant = tenant, .step = step, .expiry = timeout ? now_ + *timeout : kNever});
  }

  RequestId submit(Arrived event, Prompting prompting = {}) {
    event.request = RequestId{requests.size()};
    event.at = now_;
    event.step.tag = next_tag_++;
    const Class highest = settings_.tenants[index_of(event.tenant)].highest_class;
    requests.push_back({.arrived = event,
                        .highest_class = std::max(highest, event.asked_class),
                        .open_steps = {{event.step.tag, event.step}},
                        .prompting = prompting});
    if (!event.stops.empty()) requests.back().open_steps.clear();
    for (Step& step : event.first) {
      step.tag = next_tag_++;
      requests.back().open_steps[step.tag] = step;
    }
    pool_.handle(event, now_);
    return event.request;
  }

  void tell(const Event& event) {
    if (const auto* lost = std::get_if<DeviceLost>(&event)) {
      lost_.insert(lost->device);
      std::erase_if(running_, [&](RunId id) { return run(id).start.device == lost->device; });
      std::erase_if(loading_,
                    [&](const auto& load) { return load.second.first.device == lost->device; });
    } else if (const auto* settings = std::get_if<Configured>(&event)) {
      settings_ = *settings;
      configured_at_ = now();
    }
    pool_.handle(event, now_);
    decide();
  }

  void wait(Duration duration) {
    const Time until = now_ + duration;
    decide();
    while (!testing::Test::HasFailure() && next_event() <= until) step();
    pass_time(until);
  }

  void drain() {
    decide();
    while (!testing::Test::HasFailure() && next_event() != kNever) step();
  }

  // Runs each batch size a few times, so that the pool knows the model.
  void warm_up(ModelId model = {}) {
    for (const int burst : {1, 1, 1, 2, 2, 2, 4, 4, 4, 8, 8, 8}) {
      for (int i = 0; i < burst; ++i) send({.model = model, .batch_key = 0});
      drain();
      wait(5s);
    }
  }

  // Like `arrival`, each of them: so many a second at random, or so many in flight at all times.
  struct Stream {
    Arrived arrival;
    double per_second = 0;
    int in_flight = 0;
    Prompting prompting;
  };

  // Returns each stream's requests that were answered within `duration`, and then drains.
  std::vector<std::vector<Record>> play(const std::vector<Stream>& streams, Duration duration) {
    std::vector<std::vector<Record>> answered(streams.size());
    std::map<RequestId, size_t> stream_of;
    std::multimap<Time, size_t> due;
    const auto plan_next = [&](size_t stream) {
      std::exponential_distribution gap(streams[stream].per_second);
      due.emplace(now_ + scaled(1s, gap(random_)), stream);
    };
    for (size_t i = 0; i < streams.size(); ++i) {
      if (streams[i].per_second > 0) plan_next(i);
      for (int n = 0; n < streams[i].in_flight; ++n) due.emplace(now_, i);
    }
    on_answer = [&](const Record& record) {
      const auto stream = stream_of.find(record.arrived.request);
      if (stream == stream_of.end()) return;
      answered[stream->second].push_back(record);
      const Duration pause = record.answer->outcome == Outcome::kDone ? 200us : 20ms;
      if (streams[stream->second].in_flight > 0) due.emplace(now_ + pause, stream->second);
    };
    for (const Time end = now_ + duration; now_ < end && !testing::Test::HasFailure();) {
      wait(std::min({end, next_event(), due.empty() ? kNever : due.begin()->first}) - now_);
      while (!due.empty() && due.begin()->first <= now_) {
        const size_t stream = due.extract(due.begin()).mapped();
        stream_of[submit(streams[stream].arrival, streams[stream].prompting)] = stream;
        if (streams[stream].per_second > 0) plan_next(stream);
      }
      decide();
    }
    on_answer = nullptr;
    drain();
    return answered;
  }

  // Poisson arrivals, and then every answer. Returns the requests.
  std::vector<Record> offer(double per_second, Duration duration, ModelId model = {}) {
    const size_t first = requests.size();
    std::exponential_distribution gap(per_second);
    for (const Time end = now_ + duration; now_ < end; wait(scaled(1s, gap(random_)))) {
      send({.model = model, .batch_key = 0});
    }
    drain();
    return {requests.begin() + static_cast<ptrdiff_t>(first), requests.end()};
  }

 private:
  RunRecord& run(RunId id) { return runs[index_of(id)]; }

  static bool share_a_lane(const StartRun& a, const StartRun& b) {
    return std::ranges::find_first_of(a.lanes, b.lanes) != a.lanes.end();
  }
  bool is_language(ModelId model) const {
    return settings_.models[index_of(model)].language.has_value();
  }

  StepResult language_result(const RunRecord& record, const StartRun::Member& member) {
    Record& request = requests[index_of(member.request)];
    const Prompting& asked = request.prompting;
    if (!record.start.departures) {
      StepResult result{.prompt_tokens = asked.prompt};
      request.open_steps.clear();
      for (uint32_t index = 0; index < asked.sequences; ++index) {
        result.next.push_back(request.open_steps[index] = {
                                  .model = record.start.model,
                                  .rows = asked.prompt,
                                  .tag = index,
                                  .kind = asked.embeds ? Step::Kind::kEmbed : Step::Kind::kPrompt});
      }
      return result;
    }
    const StepResult::Fed fed = caches.at({record.start.model, record.start.device})
                                    .feed(member, asked.embeds, record.cancelled);
    if (fed.has_gained) request.tokens.push_back(now_);
    if (fed.has_ended) request.open_steps.erase(member.tag);
    return {.fed = fed};
  }

  void time_language_run(RunRecord& record) {
    const StartRun& start = record.start;
    record.work = record.left = 200us;
    if (!start.departures) return;
    SimulatedCache& cache = caches.at({start.model, start.device});
    cache.begin(*start.departures);
    record.rows = 0;
    for (const StartRun::Member& member : start.steps) {
      cache.seat(member, (*this)[member.request].prompting);
      record.rows += member.tokens;
    }
    EXPECT_LE(record.rows, capacity.chunk);
    record.work = record.left = token_time(record.rows, start.lanes.size());
  }

  Time next_event() {
    Time next = std::min(pool_.next_wake(), loading_.empty() ? kNever : loading_.begin()->first);
    for (const RunId id : running_) {
      const RunRecord& each = run(id);
      if (each.speed > 0) next = std::min(next, now_ + scaled(each.left, 1 / each.speed));
    }
    return next;
  }

  // As a kernel would have it: the last online run to start has its lane, and with none the lower
  // classes split it. A card gives it to the highest class.
  void set_speeds() {
    for (const RunId id : running_) {
      RunRecord& own = run(id);
      const bool is_card = settings_.devices[index_of(own.start.device)].is_card;
      const auto rank = [&](const RunRecord& of) {
        const int64_t lower = is_card ? of.start.seat : 1;
        return of.start.seat < kOnlineSeats ? -static_cast<int64_t>(of.start.run) : lower;
      };
      int equals = 0;
      bool is_paused = false;
      for (const RunId other : running_) {
        if (!share_a_lane(run(other).start, own.start)) continue;
        equals += rank(run(other)) == rank(own) ? 1 : 0;
        is_paused = is_paused || rank(run(other)) < rank(own);
      }
      own.speed = is_paused ? 0 : 1.0 / equals;
    }
  }

  void pass_time(Time until) {
    for (const RunId id : running_) run(id).left -= scaled(until - now_, run(id).speed);
    now_ = until;
  }

  void step() {
    pass_time(next_event());
    if (!loading_.empty() && loading_.begin()->first == now_) finish_load();
    const auto ended =
        std::ranges::find_if(running_, [&](RunId id) { return run(id).left <= 0ns; });
    if (ended != running_.end()) {
      const RunId id = *ended;
      running_.erase(ended);
      set_speeds();
      finish(run(id));
    }
    decide();
  }

  void finish(RunRecord& record) {
    record.ended = now_;
    const bool is_card = settings_.devices[index_of(record.start.device)].is_card;
    const int64_t lanes = std::ssize(record.start.lanes);
    const Duration lane_time = lanes > 1 ? scaled(record.work * lanes, wide_runs_get) : record.work;
    RunFinished event{.run = record.start.run,
                      .device_time = is_card ? now_ - record.started : lane_time,
                      .complete = !record.out_of_memory,
                      .memory = record.memory + Bytes{record.out_of_memory ? 1U : 0U},
                      .out_of_memory = record.out_of_memory};
    for (const StartRun::Member& member : record.start.steps) {
      if (is_language(record.start.model)) {
        event.results.push_back(language_result(record, member));
        continue;
      }
      auto& open_steps = requests[index_of(member.request)].open_steps;
      Step step = open_steps.extract(member.tag).mapped();
      StepResult result = record.out_of_memory ? StepResult{} : step_result(step);
      if (record.out_of_memory) {
        // As the engine does, in halves.
        step.batch_key = 2 * index_of(event.run) + 100 + event.results.size() % 2;
        step.is_retry = true;
        result.next = {step};
      }
      for (Step& next : result.next) {
        next.tag = next_tag_++;
        open_steps[next.tag] = next;
      }
      event.results.push_back(std::move(result));
    }
    uncharged_ += lane_time;
    // A run on several cards is charged for the moments at which it had them all.
    is_exact_ = is_exact_ && (!is_card || lanes == 1);
    pool_.handle(event, now_);
  }

  void decide() {
    for (auto actions = pool_.decide(now_); !actions.empty(); actions = pool_.decide(now_)) {
      for (const Action& action : actions) std::visit([&](const auto& a) { apply(a); }, action);
    }
    EXPECT_GT(pool_.next_wake(), now_);
    // A part of a lane is rounded to the nanosecond.
    if (!is_exact_) return;
    EXPECT_LT(std::chrono::abs(std::exchange(uncharged_, 0ns)), 1us)
        << "charges must add up to device time";
  }

  void apply(const InspectModel& inspect) {
    pool_.handle(Inspected{inspect.model, {settings_.devices.size(), footprint(inspect.model)}},
                 now_);
  }

  void apply(const LoadModel& load) {
    loaded.push_back(load);
    const Footprint size = footprint(load.model);
    const auto [place, is_new] = held_.try_emplace({load.weights, load.device}, size.weights);
    if (is_new) {
      place->second = std::max(size.weights, size.load_peak);
      most_held = std::max(most_held, held_on(load.device));
    }
    const Duration takes = is_new ? load_time(load) : 0ns;
    if (takes != kLongestDuration) loading_.emplace(now_ + takes, std::pair(load, is_new));
    while (!loading_.empty() && loading_.begin()->first == now_) finish_load();
  }

  void finish_load() {
    const auto [load, is_new] = loading_.extract(loading_.begin()).mapped();
    const Footprint size = footprint(load.model);
    if (!loads(load)) {
      if (is_new) held_.erase({load.weights, load.device});
      pool_.handle(LoadFailed{load.model, load.device}, now_);
      return;
    }
    held_[{load.weights, load.device}] = size.weights;
    copies[{load.model, load.device}] = load.weights;
    Loaded event{load.model, load.device, max_batch_, runs_take_turns, size};
    event.instances = instances;
    if (is_language(load.model)) {
      caches[{load.model, load.device}] = SimulatedCache(capacity);
      event.capacity = capacity;
    }
    pool_.handle(event, now_);
  }

  Bytes held_on(DeviceId device) {
    Bytes total;
    for (const auto& [place, bytes] : held_)
      total.count += place.second == device ? bytes.count : 0;
    for (const RunId id : running_)
      total.count += run(id).start.device == device ? run(id).memory.count : 0;
    return total;
  }

  void apply(const Withdrawn& gone) {
    const WeightsId weights = copies.at({gone.model, gone.device});
    copies.erase({gone.model, gone.device});
    withdrawn.push_back(gone);
    if (gone.reason == Withdrawn::Reason::kLost) held_.erase({weights, gone.device});
  }

  void apply(const UnloadModel& unload) {
    for (const RunId id : running_) {
      EXPECT_FALSE(run(id).weights == unload.weights && run(id).start.device == unload.device)
          << "weights were unloaded under a run";
    }
    unloaded.push_back(unload);
    caches.erase({static_cast<ModelId>(unload.weights), unload.device});
    held_.erase({unload.weights, unload.device});
    pool_.handle(Unloaded{unload.weights, unload.device}, now_);
  }

  void apply(const LoadTimedOut& /*late*/) { ++loads_timed_out; }
  void apply(const NeverFits& /*news*/) {}
  void apply(Preloaded /*news*/) { EXPECT_FALSE(std::exchange(has_preloaded, true)); }
  void apply(const Charge& charge) {
    uncharged_ -= charge.device_time;
    charged[charge.tenant] += charge.device_time;
    charged_for[charge.model] += charge.device_time;
  }
  void apply(const Waited& wait) {
    waited[{wait.tenant, wait.holder}] += wait.time;
    ++waits_told;
  }
  void apply(const YieldRun& yield) {
    EXPECT_TRUE(running_.contains(yield.run));
    run(yield.run).overtakers = yield.overtakers;
  }

  void apply(const CancelRun& cancel) {
    RunRecord& own = run(cancel.run);
    own.cancelled = true;
    if (own.start.departures) {
      own.work -= own.left - std::min<Duration>(own.left, 1ms);
      own.left = std::min<Duration>(own.left, 1ms);
      return;
    }
    for (const auto& member : run(cancel.run).start.steps) {
      EXPECT_TRUE((*this)[member.request].answer) << "a run that someone waits for was cancelled";
    }
  }

  void apply(const StartRun& start) {
    EXPECT_FALSE(lost_.contains(start.device));
    for (const RunId other : running_) {
      if (run(other).start.lanes.front() == start.lanes.front()) {
        EXPECT_NE(run(other).start.seat, start.seat) << "two runs in one seat";
      }
      if (share_a_lane(run(other).start, start)) {
        EXPECT_TRUE(run(other).start.seat >= kOnlineSeats || run(other).overtakers > 0)
            << "a run was started over an online one that was not asked to yield";
      }
      for (const auto& member : start.steps) {
        const auto is_same = [&](const StartRun::Member& each) {
          return each.request == member.request && each.tag == member.tag;
        };
        EXPECT_TRUE(std::ranges::none_of(run(other).start.steps, is_same))
            << "one step in two runs";
      }
    }
    RunRecord record{.start = start, .started = now_};
    const Step first = (*this)[start.steps.at(0).request].open_steps.at(start.steps[0].tag);
    for (const auto& [request, tag, tokens, most_tokens] : start.steps) {
      EXPECT_FALSE((*this)[request].answer) << "an answered request was run";
      const Step& member = (*this)[request].open_steps.at(tag);
      EXPECT_EQ(member.model, start.model);
      EXPECT_EQ(member.batch_key, first.batch_key);
      record.rows += member.rows;
      record.row_size = std::max(record.row_size, member.row_size);
      expect_permitted((*this)[request], start);
    }
    EXPECT_TRUE(start.departures || copies.contains({start.model, start.device}))
        << "a run without its model";
    if (is_language(start.model)) {
      record.weights = static_cast<WeightsId>(start.model);
      time_language_run(record);
    } else {
      EXPECT_TRUE(start.steps.size() == 1 || (first.batch_key && record.rows <= max_batch_));
      record.work = record.left = work ? work(record) : run_time(start.model, record.rows);
      record.weights = copies[{start.model, start.device}];
      record.out_of_memory = working_memory(record) > start.allowance;
      record.memory = std::min(working_memory(record), start.allowance);
    }
    runs.push_back(record);
    running_.insert(start.run);
    most_held = std::max(most_held, held_on(start.device));
    set_speeds();
  }

  void expect_permitted(const Record& request, const StartRun& start) const {
    const TenantSettings& tenant = settings_.tenants[index_of(request.arrived.tenant)];
    const std::vector<DeviceId>& models = settings_.models[index_of(start.model)].devices;
    EXPECT_TRUE(includes(models, start.device));
    // A reload takes no device from a sequence, nor the last from a request.
    const bool began_before = start.departures && request.arrived.at <= configured_at_;
    EXPECT_TRUE(includes(tenant.devices, start.device) || began_before ||
                are_apart(tenant.devices, models));
    const size_t seat_class = start.seat < kOnlineSeats ? 0 : start.seat - kOnlineSeats + 1;
    EXPECT_GE(seat_class, index_of(request.highest_class));
  }

  void apply(const Answer& answer) {
    Record& record = requests.at(index_of(answer.request));
    EXPECT_FALSE(record.answer) << "request " << index_of(answer.request) << " was answered twice";
    EXPECT_TRUE(answer.outcome != Outcome::kDone || record.open_steps.empty());
    EXPECT_LE(now_, std::max(record.arrived.expiry, record.arrived.at)) << "a timeout fired late";
    record.answer = answer;
    record.answered = now_;
    if (on_answer) on_answer(Record(record));  // It may send, which moves the records.
  }

  Pool pool_;
  Configured settings_;
  Time configured_at_;
  uint32_t max_batch_ = 32;
  // By when each ends, with whether it brings the weights.
  std::multimap<Time, std::pair<LoadModel, bool>> loading_;
  std::map<std::pair<WeightsId, DeviceId>, Bytes> held_;
  Time now_ = Time(1h);
  std::set<RunId> running_;
  std::set<DeviceId> lost_;
  Duration uncharged_{};
  bool is_exact_ = true;
  uint32_t next_tag_ = 0;
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): tests repeat
};

using Record = Simulation::Record;

// Requests a second in batches of 8, with the simulation's usual run times.
inline constexpr double kCapacity = 8 / 0.0218;

// Like a small encoder, whose time goes with its tokens, padding included.
inline Duration by_elements(const Simulation::RunRecord& run) {
  return 2600us + 150us * run.rows * run.row_size;
}

inline double count(const std::vector<Record>& records, Outcome outcome, Duration within = 1h) {
  return static_cast<double>(std::ranges::count_if(records, [&](const Record& record) {
    return record.answer && record.answer->outcome == outcome && record.latency() <= within;
  }));
}

inline double attainment(const std::vector<Record>& records, Duration slo) {
  return count(records, Outcome::kDone, slo) / static_cast<double>(records.size());
}

inline double device_seconds(const std::vector<Record>& records) {
  Duration total{};
  for (const Record& record : records) total += record.answer->device_time;
  return to_seconds(total);
}

}  // namespace rateio::pool
