#include "load/driver.h"

#include <algorithm>
#include <queue>

#include "base/clock.h"
#include "load/results.h"
#include "net/client.h"

namespace rateio::load {
namespace {

using namespace std::chrono_literals;

// A closed loop that is refused would otherwise spin as fast as the server can refuse it.
constexpr Duration kPauseAfterFailure = 10ms;
// When behind schedule, it still stops this often to read answers.
constexpr int kMostSendsAtOnce = 32;

Schedule make_schedule(const Scenario& scenario, const Stream& stream) {
  return {stream.arrivals, scenario.warmup, scenario.duration,
          make_random(scenario.seed, stream.name, "arrivals")};
}

uint64_t count_planned(Schedule schedule) {
  uint64_t count = 0;
  while (const auto due = schedule.next()) count += *due >= 0s ? 1 : 0;
  return count;
}

class Driver {
 public:
  Driver(const Scenario& scenario, const Target& target, const DriverOptions& options)
      : scenario_(scenario),
        target_(target),
        options_(options),
        client_(target.peer, scenario.streams.size(), scenario.max_connections) {
    for (const Stream& stream : scenario.streams) {
      Source source{.choices = make_random(scenario.seed, stream.name, "choices")};
      if (stream.concurrency == 0) source.schedule = make_schedule(scenario, stream);
      if (options.stop_when_lost && stream.slo && source.schedule) {
        source.allowed_misses = allowed_misses(count_planned(*source.schedule), stream.target);
      }
      sources_.push_back(std::move(source));
      measured_.tallies.emplace_back(stream.slo, scenario.duration);
    }
  }

  Measurement run(const Interrupt& interrupt) {
    cpu_before_ = thread_cpu_time();
    zero_ = now() + scenario_.warmup;
    for (size_t stream = 0; stream < sources_.size(); ++stream) {
      plan_arrival(stream);
      for (uint32_t i = 0; i < scenario_.streams[stream].concurrency; ++i) {
        upcoming_.push({-scenario_.warmup, stream});
      }
    }
    Duration next_check = -scenario_.warmup;
    std::vector<net::ClientReply> replies;
    while (elapsed() < scenario_.duration || !upcoming_.empty() || !in_flight_.empty()) {
      send_due();
      if (elapsed() >= next_check) {
        if (interrupt || is_lost()) break;
        report_progress();
        next_check = elapsed() + kLongestSleep;
      }
      client_.poll(zero_ + std::min(next_check, next_event()), replies);
      for (const net::ClientReply& reply : replies) receive(reply);
      expire();
      if (!cpu_noted_ && elapsed() >= scenario_.duration) note_cpu();
    }
    if (!cpu_noted_) note_cpu();
    return finish();
  }

 private:
  struct Source {
    // None in a closed loop.
    std::optional<Schedule> schedule;
    Random choices;
    size_t sent = 0;
    uint64_t allowed_misses = UINT64_MAX;
  };

  struct Request {
    Duration due;
    size_t stream;

    auto operator<=>(const Request&) const = default;
  };

  Duration elapsed() const { return now() - zero_; }

  // The wait for the last answers is left out, since it would hide how busy the run was.
  void note_cpu() {
    measured_.cpu =
        to_seconds(thread_cpu_time() - cpu_before_) / to_seconds(elapsed() + scenario_.warmup);
    cpu_noted_ = true;
  }

  void plan_arrival(size_t stream) {
    std::optional<Schedule>& schedule = sources_[stream].schedule;
    if (const auto due = schedule ? schedule->next() : std::nullopt) upcoming_.push({*due, stream});
  }

  Duration next_event() const {
    Duration next = upcoming_.empty() ? Duration::max() : upcoming_.top().due;
    if (!in_flight_.empty()) {
      next = std::min(next, in_flight_.begin()->second.due + scenario_.timeout);
    }
    return in_flight_.empty() ? std::min(next, scenario_.duration) : next;
  }

  const net::ClientRequest& choose(size_t stream) {
    const std::vector<net::ClientRequest>& requests = target_.requests[stream];
    Source& source = sources_[stream];
    const bool in_turn = scenario_.streams[stream].inputs.file_text != nullptr;
    return requests[(in_turn ? source.sent++ : source.choices()) % requests.size()];
  }

  void send_due() {
    for (int i = 0; i < kMostSendsAtOnce && !upcoming_.empty(); ++i) {
      const Request request = upcoming_.top();
      const Duration lag = elapsed() - request.due;
      if (lag < 0s) return;
      upcoming_.pop();
      const net::ClientRequest& chosen = choose(request.stream);
      if (lag >= scenario_.timeout) {
        fail_request(request, kTimeout, "the generator was too far behind to send it");
      } else {
        in_flight_.emplace_hint(in_flight_.end(), ++last_call_, request);
        client_.send(request.stream, last_call_, chosen);
      }
      if (sources_[request.stream].schedule && request.due >= 0s) measured_.send_lag.add(lag);
      plan_arrival(request.stream);
    }
  }

  // In a closed loop, each request that ends is followed by another.
  void follow(const Request& request, Duration due) {
    if (!sources_[request.stream].schedule && due < scenario_.duration) {
      upcoming_.push({due, request.stream});
    }
  }

  void fail_request(const Request& request, Outcome outcome, std::string_view why) {
    measured_.tallies[request.stream].add_failure(request.due, outcome, why);
    follow(request, elapsed() + kPauseAfterFailure);
  }

  void receive(const net::ClientReply& reply) {
    const auto entry = in_flight_.extract(reply.call);
    if (!entry) return;
    const Request request = entry.mapped();
    Tally& tally = measured_.tallies[request.stream];
    if (reply.succeeded()) {
      tally.add_answer(request.due, reply.at - zero_);
      follow(request, reply.at - zero_);
      return;
    }
    const Outcome outcome = outcome_of(reply);
    fail_request(request, outcome,
                 tally.needs_why(request.due, outcome)
                     ? describe(reply, scenario_.streams[request.stream].headers)
                     : "");
  }

  void expire() {
    while (!in_flight_.empty() && elapsed() >= in_flight_.begin()->second.due + scenario_.timeout) {
      const auto entry = in_flight_.extract(in_flight_.begin());
      client_.cancel(entry.key());
      fail_request(entry.mapped(), kTimeout, no_answer_);
    }
  }

  bool is_overdue(const Request& request, Duration time) const {
    const std::optional<Duration>& slo = scenario_.streams[request.stream].slo;
    return slo && time > request.due + *slo;
  }

  bool is_lost() const {
    for (size_t stream = 0; stream < sources_.size(); ++stream) {
      if (measured_.tallies[stream].total().missed() > sources_[stream].allowed_misses) return true;
    }
    return false;
  }

  void report_progress() const {
    if (!options_.on_progress) return;
    Progress progress{elapsed(), scenario_.duration, 0, 0, in_flight_.size()};
    for (const Tally& tally : measured_.tallies) {
      progress.on_time += tally.total().outcomes[kOnTime];
      progress.missed += tally.total().missed();
    }
    options_.on_progress(progress);
  }

  Measurement finish() {
    const Duration end = elapsed();
    // Of a run that was cut short, leaving these out would flatter a server that had stalled.
    for (const auto& [call, request] : in_flight_) {
      if (!is_overdue(request, end)) continue;
      measured_.tallies[request.stream].add_failure(request.due, kTimeout,
                                                    "no answer yet when the run was cut short");
    }
    measured_.duration = std::clamp<Duration>(end, 0s, scenario_.duration);
    const net::Client::Use& use = client_.use();
    measured_.connections = use.connections;
    measured_.held_back = use.held_back;
    measured_.unopened = use.unopened;
    measured_.unopened_because = use.unopened_because;
    return std::move(measured_);
  }

  const Scenario& scenario_;
  const Target& target_;
  const DriverOptions& options_;
  const std::string no_answer_ = "no answer within " + to_string(scenario_.timeout);
  net::Client client_;
  std::vector<Source> sources_;
  // When the warm-up ends. Every other time here counts from it.
  Time zero_;
  std::priority_queue<Request, std::vector<Request>, std::greater<>> upcoming_;
  // Calls are numbered as they come due, so the first is the next to time out.
  std::map<net::CallId, Request> in_flight_;
  net::CallId last_call_ = 0;
  Duration cpu_before_{0};
  bool cpu_noted_ = false;
  Measurement measured_;
};

}  // namespace

Measurement drive(const Scenario& scenario, const Target& target, const DriverOptions& options,
                  const Interrupt& interrupt) {
  return Driver(scenario, target, options).run(interrupt);
}

}  // namespace rateio::load
