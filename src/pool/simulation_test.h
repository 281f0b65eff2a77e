// A pool on a simulated clock, with lanes that take as long as the test says. After every decision
// it checks what must always hold, whatever the test is about.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <random>

#include "pool/pool.h"

namespace rateio::pool {

using namespace std::chrono_literals;

class Simulation {
 public:
  struct Record {
    Arrived arrived;
    // The steps that it has been given and that have not finished, by tag.
    std::map<uint32_t, Step> open_steps;
    std::optional<Answer> answer;
    Time answered;

    Duration latency() const { return answered - arrived.at; }
  };

  struct RunRecord {
    StartRun start;
    uint32_t rows = 0;
    Time started;
    Time ends;
    bool cancelled = false;
  };

  // Like a small encoder on a core: 5 ms alone, and 2.7 ms a row in a batch of 8.
  std::function<Duration(ModelId, uint32_t rows)> run_time = [](ModelId, uint32_t rows) {
    return 2600us + 2400us * rows;
  };
  std::function<StepResult(const Step&)> step_result = [](const Step&) { return StepResult{}; };
  std::function<void(const Record&)> on_answer;

  std::vector<Record> requests;  // By id.
  std::vector<RunRecord> runs;   // By id.

  explicit Simulation(const Configured& settings, uint32_t max_batch = 32) : max_batch_(max_batch) {
    tell(settings);
  }

  Time now() const { return now_; }
  const Record& operator[](RequestId id) const { return requests[index_of(id)]; }

  // Tells the pool of an arrival, but leaves the decision to the next event or wait.
  RequestId send(Step step = {.batch_key = 0}, std::optional<Duration> timeout = {},
                 TenantId tenant = {}) {
    step.tag = next_tag_++;
    const Arrived event{RequestId{requests.size()}, tenant, step, now_,
                        timeout ? now_ + *timeout : kNever};
    requests.push_back({.arrived = event, .open_steps = {{step.tag, step}}});
    pool_.handle(event, now_);
    return event.request;
  }

  void tell(const Event& event) {
    if (const auto* lost = std::get_if<DeviceLost>(&event)) {
      lost_.insert(lost->device);
      std::erase_if(running_, [&](RunId id) { return run(id).start.device == lost->device; });
    }
    pool_.handle(event, now_);
    decide();
  }

  void wait(Duration duration) {
    const Time until = now_ + duration;
    decide();
    while (!testing::Test::HasFailure() && next_event() <= until) step();
    now_ = until;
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

  Time next_event() {
    Time next = pool_.next_wake();
    for (const RunId id : running_) next = std::min(next, run(id).ends);
    return next;
  }

  void step() {
    now_ = next_event();
    const auto ended =
        std::ranges::find_if(running_, [&](RunId id) { return run(id).ends <= now_; });
    if (ended != running_.end()) {
      const RunId id = *ended;
      running_.erase(ended);
      finish(run(id));
    }
    decide();
  }

  void finish(const RunRecord& record) {
    RunFinished event{record.start.run, now_ - record.started};
    for (const auto& [request, tag] : record.start.steps) {
      auto& open_steps = requests[index_of(request)].open_steps;
      StepResult result = step_result(open_steps.extract(tag).mapped());
      for (Step& next : result.next) {
        next.tag = next_tag_++;
        open_steps[next.tag] = next;
      }
      event.results.push_back(std::move(result));
    }
    uncharged_ += event.device_time;
    pool_.handle(event, now_);
  }

  void decide() {
    for (auto actions = pool_.decide(now_); !actions.empty(); actions = pool_.decide(now_)) {
      for (const Action& action : actions) std::visit([&](const auto& a) { apply(a); }, action);
    }
    EXPECT_GT(pool_.next_wake(), now_);
    EXPECT_EQ(uncharged_, 0ns) << "charges must add up to device time";
  }

  void apply(const LoadModel& load) {
    pool_.handle(Loaded{load.model, load.device, max_batch_}, now_);
  }
  void apply(const Charge& charge) { uncharged_ -= charge.device_time; }

  void apply(const CancelRun& cancel) {
    run(cancel.run).cancelled = true;
    for (const auto& member : run(cancel.run).start.steps) {
      EXPECT_TRUE((*this)[member.request].answer) << "a run that someone waits for was cancelled";
    }
  }

  void apply(const StartRun& start) {
    EXPECT_FALSE(lost_.contains(start.device));
    for (const RunId other : running_) {
      EXPECT_NE(run(other).start.lanes, start.lanes) << "two runs on one lane";
      for (const auto& member : start.steps) {
        EXPECT_FALSE(
            std::ranges::contains(run(other).start.steps, member.tag, &StartRun::Member::tag))
            << "one step in two runs";
      }
    }
    uint32_t rows = 0;
    const Step first = (*this)[start.steps.at(0).request].open_steps.at(start.steps[0].tag);
    for (const auto& [request, tag] : start.steps) {
      EXPECT_FALSE((*this)[request].answer) << "an answered request was run";
      const Step& member = (*this)[request].open_steps.at(tag);
      EXPECT_EQ(member.model, start.model);
      EXPECT_EQ(member.batch_key, first.batch_key);
      rows += member.rows;
    }
    EXPECT_TRUE(start.steps.size() == 1 || (first.batch_key && rows <= max_batch_));
    runs.push_back({start, rows, now_, now_ + run_time(start.model, rows)});
    running_.insert(start.run);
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
  uint32_t max_batch_;
  Time now_ = Time(1h);
  std::set<RunId> running_;
  std::set<DeviceId> lost_;
  Duration uncharged_{};
  uint32_t next_tag_ = 0;
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): tests repeat
};

}  // namespace rateio::pool
