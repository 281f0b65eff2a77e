#include "scale/crowd.h"

#include <random>

#include "base/check.h"
#include "base/clock.h"
#include "plan/serving/simulated_lane.h"
#include "pool/pool.h"

namespace rateio::bench {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kMaxBatch = 16;
constexpr uint32_t kClients = 8000;
constexpr uint64_t kWarmUpRequests = 30'000;

Duration run_time(size_t rows) { return 1500us + 500us * static_cast<int64_t>(rows); }

double rate_of(const Crowd& crowd) {
  const double unbatched = crowd.cards / to_seconds(run_time(1));
  if (crowd.load == Crowd::Load::kIdle) return 0.1 * unbatched;
  if (crowd.load == Crowd::Load::kBusy) return 0.9 * unbatched;
  return 2.0 * crowd.cards * kMaxBatch / to_seconds(run_time(kMaxBatch));
}

std::optional<Duration> slo_of(const Crowd& crowd) {
  if (crowd.load == Crowd::Load::kBacklogged) return std::nullopt;
  return crowd.load == Crowd::Load::kOverloaded ? 1s : 50ms;
}

// Stands where the engine does.
class Stage {
 public:
  explicit Stage(const Crowd& crowd)
      : crowd_(crowd),
        slo_(slo_of(crowd)),
        gap_(rate_of(crowd)),
        lanes_(crowd.cards, plan::serving::SimulatedLane(true)) {
    pool::Configured settings;
    settings.devices.assign(crowd.cards, {.is_card = true});
    settings.models.assign(crowd.models, {.slo = slo_, .max_queue = UINT32_MAX});
    settings.tenants.resize(crowd.tenants);
    tell(std::move(settings));
    decide();
    // Plans are spaced out in time.
    while (!has_preloaded_) step();
    teach();
    if (crowd.load != Crowd::Load::kBacklogged) {
      next_arrival_ = now_;
      return;
    }
    has_clients_ = true;
    for (uint32_t client = 0; client < kClients; ++client) send(client);
    decide();
  }

  CrowdCost play(uint64_t requests) {
    cost_ = {};
    const Duration before = thread_cpu_time();
    while (cost_.answered < requests) step();
    cost_.cpu_time = thread_cpu_time() - before;
    return cost_;
  }

 private:
  struct Sent {
    Time at;
    uint32_t client = 0;
  };

  // A server that has run for a while knows its run times, also those of its thousandth model.
  void teach() {
    for (uint32_t model = 0; model < crowd_.models; ++model) {
      for (const uint32_t burst : {1, 1, 1, 4, 4, 4, 8, 8, 8, 16, 16, 16}) {
        now_ += 1s;
        for (uint32_t sent = 0; sent < burst; ++sent) send(model, model);
        decide();
        while (cost_.answered < sent_.size()) step();
      }
    }
  }

  void send(uint32_t client) { send(client, crowd_.is_mixed ? choices_() : client); }

  void send(uint32_t client, uint32_t model) {
    tell(pool::Arrived{.request = RequestId{sent_.size()},
                       .tenant = TenantId{client % crowd_.tenants},
                       .step = {.model = ModelId{model % crowd_.models}, .batch_key = 0},
                       .at = now_});
    sent_.push_back({now_, client});
  }

  void step() {
    now_ = std::min(pool_.next_wake(), next_arrival_);
    for (const auto& lane : lanes_) now_ = std::min(now_, lane.next_end());
    RATEIO_CHECK(now_ != kNever);
    for (auto& lane : lanes_) {
      if (lane.next_end() == now_) tell(lane.finish(now_));
    }
    if (now_ == next_arrival_) {
      send(choices_());
      next_arrival_ += scaled(1s, gap_(moments_));
    }
    decide();
  }

  void tell(pool::Event event) {
    pool_.handle(std::move(event), now_);
    has_news_ = true;
  }

  void decide() {
    for (has_news_ = true; std::exchange(has_news_, false);) {
      for (const pool::Action& action : pool_.decide(now_)) {
        std::visit([&](const auto& alternative) { this->apply(alternative); }, action);
      }
    }
  }

  void apply(const pool::InspectModel& inspect) {
    tell(pool::Inspected{inspect.model, std::vector<pool::Footprint>(crowd_.cards)});
  }
  void apply(const pool::LoadModel& load) {
    tell(pool::Loaded{load.model, load.device, kMaxBatch});
  }
  void apply(const pool::Preloaded& /*news*/) { has_preloaded_ = true; }
  void apply(const pool::StartRun& start) {
    ++cost_.runs;
    const Duration takes = scaled(run_time(start.steps.size()), jitter_(jitters_));
    lanes_[index_of(start.device)].start(start.run, start.steps.size(), takes, now_);
  }
  void apply(const pool::Answer& answer) {
    const Sent sent = sent_[index_of(answer.request)];
    ++cost_.answered;
    if (answer.outcome == pool::Outcome::kDone) {
      ++cost_.served;
      if (!slo_ || now_ - sent.at <= *slo_) ++cost_.on_time;
    }
    if (has_clients_) send(sent.client);
  }
  void apply(const auto& /*action*/) {}

  Crowd crowd_;
  std::optional<Duration> slo_;
  // NOLINTBEGIN(bugprone-random-generator-seed): runs repeat
  std::mt19937_64 moments_{1};
  std::mt19937 choices_{2};
  std::mt19937_64 jitters_{3};
  // NOLINTEND(bugprone-random-generator-seed)
  std::exponential_distribution<double> gap_;
  std::uniform_real_distribution<double> jitter_{0.95, 1.05};

  pool::Pool pool_;
  Time now_ = Time(1h);
  Time next_arrival_ = kNever;
  bool has_news_ = false;
  bool has_preloaded_ = false;
  bool has_clients_ = false;
  std::vector<plan::serving::SimulatedLane> lanes_;
  std::vector<Sent> sent_;  // By id.
  CrowdCost cost_;
};

}  // namespace

CrowdCost play(const Crowd& crowd) {
  Stage stage(crowd);
  stage.play(kWarmUpRequests);
  return stage.play(crowd.requests);
}

}  // namespace rateio::bench
