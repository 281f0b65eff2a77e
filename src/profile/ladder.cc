#include "profile/ladder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <future>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

namespace rateio::profile {
namespace {

constexpr uint32_t kWarmUpRuns = 2;
// Each size gets so many, whatever the time.
constexpr uint32_t kFewestRounds = 3;
// The sizes take short turns, so that a machine that slows for a while slows them all alike.
constexpr Duration kTurn = std::chrono::milliseconds(20);
constexpr Duration kProgressEvery = std::chrono::seconds(5);

class Climb {
 public:
  Climb(const engine::LoadedModel& model, const compare::Site& site,
        std::span<const Request> requests, const LadderOptions& options)
      : model_(model), site_(site), requests_(requests), options_(options) {}

  Result<Ladder> run() {
    RATEIO_TRY(warm_up());
    squares_.resize(ladder_.rungs.size());
    Time shown = now();
    for (uint32_t round = 0; fewest_runs() < options_.runs; ++round) {
      if (round >= kFewestRounds && now() + round_time_ > deadline_) break;
      if (now() > shown + kProgressEvery) {
        shown = now();
        log::info("timing: {} of {} runs at each size", fewest_runs(), options_.runs);
      }
      const Time began = now();
      for (size_t i = 0; i < ladder_.rungs.size(); ++i) RATEIO_TRY(time(i));
      round_time_ = now() - began;
    }
    for (size_t i = 0; i < ladder_.rungs.size(); ++i) {
      Rung& rung = ladder_.rungs[i];
      const double mean = to_seconds(rung.times.mean());
      const auto count = static_cast<double>(rung.times.count());
      const double variance = (squares_[i] - count * mean * mean) / std::max(1.0, count - 1);
      rung.spread = std::sqrt(std::max(0.0, variance)) / mean;
    }
    return std::move(ladder_);
  }

 private:
  // Of one lane, or of all.
  struct Turn {
    std::vector<Duration> times;
    Bytes working;
    std::optional<Error> error;
    bool is_out_of_memory = false;
  };

  Turn take_turn_on_a_lane(uint32_t batch, size_t first, uint32_t runs, Time until) const {
    engine::RunOrder order{.allowance = {site_.room.count / site_.device.lanes.size()}};
    order.inputs.resize(batch);
    Turn turn;
    while (turn.times.size() < runs || now() < until) {
      for (Request& input : order.inputs) input = requests_[first++ % requests_.size()];
      engine::RunReport report;
      const Time began = now();
      model_.run(order, {}, report);
      turn.times.push_back(now() - began);
      turn.working = std::max(turn.working, report.working_memory);
      if (report.outputs) continue;
      turn.error = report.outputs.error();
      turn.is_out_of_memory = report.mishap == engine::RunReport::Mishap::kOutOfMemory;
      break;
    }
    return turn;
  }

  Turn take_turn(uint32_t batch, uint32_t runs, Duration length) {
    const size_t first = std::exchange(next_request_, next_request_ + batch);
    const auto on_a_lane = [&, until = now() + length] {
      return take_turn_on_a_lane(batch, first, runs, until);
    };
    std::vector<std::future<Turn>> others;
    for (size_t lane = 1; lane < site_.device.lanes.size(); ++lane) {
      others.push_back(std::async(std::launch::async, on_a_lane));
    }
    Turn all = on_a_lane();
    for (std::future<Turn>& other : others) {
      const Turn turn = other.get();
      std::ranges::copy(turn.times, std::back_inserter(all.times));
      all.working = std::max(all.working, turn.working);
      if (!turn.error) continue;
      all.error = turn.error;
      all.is_out_of_memory = turn.is_out_of_memory;
    }
    return all;
  }

  std::string why_failed(uint32_t batch, const Turn& turn) const {
    const size_t lanes = site_.device.lanes.size();
    const bool is_shared = turn.is_out_of_memory && lanes > 1;
    return fmt::format("a batch of {} {}{}: {}", batch,
                       turn.is_out_of_memory ? "does not fit" : "fails",
                       is_shared ? fmt::format(" on {} lanes at once", lanes) : "",
                       printable(turn.error->message));
  }

  // Finds the sizes that fit, in memory and in the time.
  Result<> warm_up() {
    Duration per_row{};
    for (const uint32_t batch : options_.batches) {
      const Duration expected = per_row * batch;
      if (!ladder_.rungs.empty() &&
          now() + kWarmUpRuns * expected + kFewestRounds * (round_time_ + expected) > deadline_) {
        ladder_.stopped_because =
            fmt::format("there was no time for a batch of {}; raise --time-limit", batch);
        break;
      }
      log::info("warming up a batch of {}", batch);
      const Turn turn = take_turn(batch, kWarmUpRuns, {});
      if (turn.error) {
        ladder_.stopped_because = why_failed(batch, turn);
        if (!ladder_.rungs.empty()) break;
        return fail(turn.is_out_of_memory ? Code::kUnavailable : turn.error->code, "{}",
                    ladder_.stopped_because);
      }
      ladder_.rungs.push_back({.batch = batch, .working = turn.working});
      per_row = turn.times.back() / batch;
      round_time_ += std::max(turn.times.back(), kTurn);
    }
    return {};
  }

  Result<> time(size_t index) {
    Rung& rung = ladder_.rungs[index];
    const Turn turn = take_turn(rung.batch, 1, kTurn);
    if (turn.error) return fail(Code::kInternal, "{}", why_failed(rung.batch, turn));
    for (const Duration took : turn.times) {
      rung.times.add(took);
      squares_[index] += to_seconds(took) * to_seconds(took);
    }
    rung.working = std::max(rung.working, turn.working);
    return {};
  }

  uint64_t fewest_runs() const {
    uint64_t fewest = UINT64_MAX;
    for (const Rung& rung : ladder_.rungs) fewest = std::min(fewest, rung.times.count());
    return fewest;
  }

  const engine::LoadedModel& model_;
  const compare::Site& site_;
  std::span<const Request> requests_;
  const LadderOptions& options_;
  const Time deadline_ = now() + options_.time_limit;
  Ladder ladder_;
  // By rung: the sum of the squares of its times, in seconds.
  std::vector<double> squares_;
  Duration round_time_{};
  size_t next_request_ = 0;
};

}  // namespace

Result<Ladder> climb(const engine::LoadedModel& model, const compare::Site& site,
                     std::span<const Request> requests, const LadderOptions& options) {
  return Climb(model, site, requests, options).run();
}

}  // namespace rateio::profile
