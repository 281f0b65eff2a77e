#include "load/driver.h"

#include <algorithm>
#include <queue>
#include <set>

#include "base/clock.h"
#include "load/exchange.h"
#include "load/results.h"
#include "net/client.h"

namespace rateio::load {
namespace {

using namespace std::chrono_literals;

// A closed loop that is refused would otherwise spin as fast as the server can refuse it.
constexpr Duration kPauseAfterFailure = 10ms;
// When behind schedule, it still stops this often to read answers.
constexpr int kMostSendsAtOnce = 32;
// For the requests to language models that are in flight.
constexpr Bytes kMostHeld = mebibytes(1024);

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
      if (options.stop_when_lost && stream.has_slo() && source.schedule) {
        source.allowed_misses = allowed_misses(count_planned(*source.schedule), stream.target);
      }
      if (stream.api() != Api::kKserve) {
        source.writer.emplace(scenario, stream, target.recipes[sources_.size()],
                              "prompts " + std::to_string(options.round));
      }
      sources_.push_back(std::move(source));
      measured_.tallies.emplace_back(stream.slo, scenario.duration, stream.token_slo);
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
      for (net::ClientReply& reply : replies) receive(reply);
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
    // Only for a language model.
    std::optional<RequestWriter> writer;
    size_t sent = 0;
    uint64_t allowed_misses = UINT64_MAX;
  };

  struct Request {
    Duration due;
    size_t stream;
    // Its place in the stream's trace.
    size_t row = 0;

    auto operator<=>(const Request&) const = default;
  };

  struct Flight {
    Request request;
    // As it stands in deadlines_.
    Duration deadline;
    // Only for a language model.
    std::unique_ptr<Exchange> exchange;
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
    if (!schedule) return;
    const size_t row = schedule->next_row();
    if (const auto due = schedule->next()) upcoming_.push({*due, stream, row});
  }

  Duration next_event() const {
    Duration next = upcoming_.empty() ? Duration::max() : upcoming_.top().due;
    if (!deadlines_.empty()) next = std::min(next, deadlines_.begin()->first);
    return in_flight_.empty() ? std::min(next, scenario_.duration) : next;
  }

  const net::ClientRequest& choose(size_t stream) {
    const std::vector<net::ClientRequest>& requests = target_.requests[stream];
    Source& source = sources_[stream];
    const bool in_turn = scenario_.streams[stream].inputs.file_text != nullptr;
    return requests[(in_turn ? source.sent++ : source.choices()) % requests.size()];
  }

  void send(const Request& request, Duration lag) {
    Flight flight{request, request.due + scenario_.timeout};
    // Even one that is not sent is chosen, so that the later ones are the same in every run.
    if (std::optional<RequestWriter>& writer = sources_[request.stream].writer) {
      flight.exchange = std::make_unique<Exchange>(
          writer->next(request.row), scenario_.streams[request.stream].is_streamed(), zero_);
    }
    const net::ClientRequest& chosen =
        flight.exchange ? flight.exchange->request : choose(request.stream);
    if (lag >= scenario_.timeout) {
      fail_request(request, kTimeout, "the generator was too far behind to send it");
    } else if (flight.exchange && held_ > kMostHeld.count) {
      fail_request(request, kError, too_much_held_);
    } else {
      if (flight.exchange) held_ += chosen.bytes.size();
      deadlines_.emplace_hint(deadlines_.end(), flight.deadline, ++last_call_);
      in_flight_.emplace_hint(in_flight_.end(), last_call_, std::move(flight));
      client_.send(request.stream, last_call_, chosen);
    }
  }

  Flight land(net::CallId call) {
    Flight flight = std::move(in_flight_.extract(call).mapped());
    deadlines_.erase({flight.deadline, call});
    if (flight.exchange) held_ -= flight.exchange->request.bytes.size();
    return flight;
  }

  void send_due() {
    for (int i = 0; i < kMostSendsAtOnce && !upcoming_.empty(); ++i) {
      const Request request = upcoming_.top();
      const Duration lag = elapsed() - request.due;
      if (lag < 0s) return;
      upcoming_.pop();
      send(request, lag);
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

  void receive(net::ClientReply& reply) {
    if (!in_flight_.contains(reply.call)) return;
    const Flight flight = land(reply.call);
    const Request& request = flight.request;
    if (flight.exchange) flight.exchange->reader.finish(reply);
    Tally& tally = measured_.tallies[request.stream];
    if (reply.succeeded()) {
      tally.add_answer(request.due, reply.at - zero_, answer_of(flight));
      follow(request, reply.at - zero_);
      return;
    }
    const Outcome outcome = outcome_of(reply);
    fail_request(request, outcome,
                 tally.needs_why(request.due, outcome)
                     ? describe(reply, scenario_.streams[request.stream].headers)
                     : "");
  }

  static const Answer* answer_of(const Flight& flight) {
    return flight.exchange ? &flight.exchange->reader.answer() : nullptr;
  }

  // A token does not move its call's deadline until that comes, which spares a step for each.
  void expire() {
    while (!deadlines_.empty() && elapsed() >= deadlines_.begin()->first) {
      const net::CallId call = deadlines_.begin()->second;
      Flight& flight = in_flight_.at(call);
      const Duration due = flight.request.due;
      const Duration deadline =
          flight.exchange ? flight.exchange->deadline(due, scenario_.timeout) : flight.deadline;
      if (deadline > flight.deadline) {
        deadlines_.erase(deadlines_.begin());
        deadlines_.emplace(flight.deadline = deadline, call);
        continue;
      }
      const bool had_begun = flight.exchange && !answer_of(flight)->times.empty();
      const std::string& stalled = deadline == due + kLongestTimeout ? no_end_ : no_token_;
      client_.cancel(call);
      fail_request(land(call).request, kTimeout, had_begun ? stalled : no_answer_);
    }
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
    for (const auto& [call, flight] : in_flight_) {
      Tally& tally = measured_.tallies[flight.request.stream];
      if (!tally.is_overdue(flight.request.due, end, answer_of(flight))) continue;
      tally.add_failure(flight.request.due, kTimeout, "no answer yet when the run was cut short");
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
  const std::string no_token_ = "no next token within " + to_string(scenario_.timeout);
  const std::string no_end_ = "the answer did not end within " + to_string(kLongestTimeout);
  const std::string too_much_held_ =
      "the generator did not send it, with " + to_string(kMostHeld) + " of prompts in flight";
  net::Client client_;
  std::vector<Source> sources_;
  // When the warm-up ends. Every other time here counts from it.
  Time zero_;
  std::priority_queue<Request, std::vector<Request>, std::greater<>> upcoming_;
  std::map<net::CallId, Flight> in_flight_;
  std::set<std::pair<Duration, net::CallId>> deadlines_;
  uint64_t held_ = 0;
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
