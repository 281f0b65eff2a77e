#include "plan/serving/pool_simulation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

#include "base/check.h"
#include "plan/serving/simulated_lane.h"
#include "pool/pool.h"

namespace rateio::plan::serving {
namespace {

// Some of a deployment's devices and all the models that may run on them, by their indices there.
struct Island {
  std::vector<uint32_t> devices;
  std::vector<uint32_t> models;
};

std::vector<Island> islands_of(const Deployment& deployment) {
  // By device: the lowest device that models link it to.
  std::vector<uint32_t> lowest(deployment.devices.size());
  std::ranges::iota(lowest, 0);
  const auto first_of = [](const Deployment::Model& model) {
    return model.devices.empty() ? 0 : model.devices.front();
  };
  for (const Deployment::Model& model : deployment.models) {
    if (model.devices.empty()) std::ranges::fill(lowest, 0);
    for (const uint32_t device : model.devices) {
      const auto [kept, joined] = std::minmax({lowest.at(first_of(model)), lowest.at(device)});
      if (kept != joined) std::ranges::replace(lowest, joined, kept);
    }
  }
  std::vector<Island> islands(lowest.size());
  for (uint32_t device = 0; device < lowest.size(); ++device) {
    islands[lowest[device]].devices.push_back(device);
  }
  for (uint32_t model = 0; model < deployment.models.size(); ++model) {
    islands[lowest.at(first_of(deployment.models[model]))].models.push_back(model);
  }
  std::erase_if(islands, [](const Island& island) { return island.models.empty(); });
  return islands;
}

// Stands where the engine does: it brings the pool its events, and carries out its actions. Its ids
// are places in the island's lists.
class SimulatedServer {
 public:
  SimulatedServer(const Deployment& deployment, const Island& island,
                  std::span<const Requests> requests, uint64_t seed, Served& served)
      : deployment_(deployment),
        island_(island),
        requests_(requests),
        served_(served),
        random_(load::make_random(seed, std::to_string(island.devices.front()), "run times")) {
    for (const uint32_t index : island.devices) {
      const Deployment::Device& device = deployment.devices[index];
      first_lanes_.push_back(lanes_.size());
      lanes_.insert(lanes_.end(), device.lanes, SimulatedLane(device.is_card));
    }
    first_lanes_.push_back(lanes_.size());
  }

  // Counts the devices' time from `counted_from`, and returns when the last answer came.
  Time play(Time counted_from) {
    preload();
    size_t all = 0;
    for (uint32_t model = 0; model < island_.models.size(); ++model) {
      all += requests_[island_.models[model]].arrivals.size();
      expect(model, 0);
    }
    sent_.reserve(all);
    bool is_counting = false;
    while (answered_ < all) {
      const Time next = next_event();
      RATEIO_CHECK(next != kNever);
      if (!is_counting && next - setup_ >= counted_from) {
        is_counting = true;
        add_busy_time(counted_from + setup_, -1);
      }
      step_to(next);
    }
    if (is_counting) add_busy_time(now_, 1);
    return now_ - setup_;
  }

 private:
  struct Request {
    Time at;
    uint32_t model = 0;
    uint32_t index = 0;

    friend auto operator<=>(const Request&, const Request&) = default;
  };

  const Deployment::Model& model_of(uint32_t id) const {
    return deployment_.models[island_.models[id]];
  }

  pool::Configured settings() const {
    pool::Configured settings;
    for (const uint32_t index : island_.devices) {
      const Deployment::Device& device = deployment_.devices[index];
      settings.devices.push_back({.lanes = device.lanes,
                                  .is_card = device.is_card,
                                  .budget = device.memory.value_or(pool::kUnlimited)});
    }
    for (const uint32_t index : island_.models) {
      const Deployment::Model& model = deployment_.models[index];
      pool::ModelSettings& own = settings.models.emplace_back();
      own.slo = model.slo;
      for (uint32_t id = 0; id < island_.devices.size(); ++id) {
        if (std::ranges::contains(model.devices, island_.devices[id]))
          own.devices.push_back(DeviceId{id});
      }
    }
    return settings;
  }

  // The pool starts with one copy of a model, and makes more as it is wanted. A server that has run
  // for a while has them all, so its tenant is first shown each device in turn.
  void preload() {
    pool::Configured configured = settings();
    for (uint32_t id = 0; id < island_.devices.size() && island_.devices.size() > 1; ++id) {
      configured.tenants.front().devices = {DeviceId{id}};
      // Only a model that was left to demand until now is preloaded anew.
      using enum pool::ModelSettings::Load;
      for (const pool::ModelSettings::Load load : {kOnDemand, kPreload}) {
        for (pool::ModelSettings& model : configured.models) model.load = load;
        pool_.handle(configured, now_);
      }
      decide();
      for (const Time end = now_ + std::chrono::seconds(10); now_ < end;) {
        step_to(std::min(end, next_event()));
      }
    }
    configured.tenants.front().devices.clear();
    pool_.handle(std::move(configured), now_);
    decide();
    setup_ = now_.time_since_epoch();
  }

  void expect(uint32_t model, uint32_t index) {
    const std::vector<Time>& arrivals = requests_[island_.models[model]].arrivals;
    if (index < arrivals.size()) coming_.push({arrivals[index] + setup_, model, index});
  }

  Time next_event() const {
    Time next = std::min(pool_.next_wake(), coming_.empty() ? kNever : coming_.top().at);
    for (const SimulatedLane& lane : lanes_) next = std::min(next, lane.next_end());
    return loads_.empty() ? next : std::min(next, loads_.begin()->first);
  }

  void step_to(Time now) {
    now_ = now;
    for (SimulatedLane& lane : lanes_) {
      if (lane.next_end() == now_) pool_.handle(lane.finish(now_), now_);
    }
    while (!loads_.empty() && loads_.begin()->first == now_) {
      pool_.handle(std::move(loads_.extract(loads_.begin()).mapped()), now_);
    }
    while (!coming_.empty() && coming_.top().at == now_) {
      const Request request = coming_.top();
      coming_.pop();
      expect(request.model, request.index + 1);
      take_overhead(request.model);
      pool_.handle(pool::Arrived{.request = RequestId{sent_.size()},
                                 .step = {.model = ModelId{request.model}, .batch_key = 0},
                                 .at = now_},
                   now_);
      sent_.push_back(request);
    }
    decide();
  }

  // The server's threads get an idle core where there is one, and otherwise any.
  void take_overhead(uint32_t model) {
    const Duration overhead = model_of(model).timing.overhead.request;
    if (overhead == Duration::zero() || is_on_cards()) return;
    const auto idle = std::ranges::find_if(lanes_, &SimulatedLane::is_idle);
    (idle != lanes_.end() ? *idle : lanes_[sent_.size() % lanes_.size()]).interrupt(overhead, now_);
  }

  bool is_on_cards() const { return deployment_.devices[island_.devices.front()].is_card; }

  void add_busy_time(Time until, int sign) {
    for (size_t id = 0; id < island_.devices.size(); ++id) {
      for (size_t lane = first_lanes_[id]; lane < first_lanes_[id + 1]; ++lane) {
        served_.busy[island_.devices[id]] += sign * lanes_[lane].busy(until);
      }
    }
  }

  void decide() {
    for (has_news_ = true; std::exchange(has_news_, false);) {
      for (const pool::Action& action : pool_.decide(now_)) {
        std::visit([&](const auto& alternative) { this->apply(alternative); }, action);
      }
    }
  }

  void tell(pool::Event event) {
    pool_.handle(std::move(event), now_);
    has_news_ = true;
  }

  pool::Footprint footprint_of(ModelId id) const {
    const Bytes memory = model_of(index_of(id)).memory;
    const double seconds = static_cast<double>(memory.count) / kLoadedBytesPerSecond;
    return {.weights = memory,
            .load_peak = memory,
            .reload_time = scaled(std::chrono::seconds(1), seconds),
            .is_measured = true};
  }

  void apply(const pool::InspectModel& inspect) {
    tell(pool::Inspected{inspect.model,
                         std::vector(island_.devices.size(), footprint_of(inspect.model))});
  }

  void apply(const pool::LoadModel& load) {
    const Deployment::Model& model = model_of(index_of(load.model));
    pool::Loaded loaded{.model = load.model,
                        .device = load.device,
                        .max_batch = std::min(model.max_batch, model.timing.curve.most_rows()),
                        .footprint = footprint_of(load.model)};
    // Only a model that takes another's place is kept waiting.
    if (!has_evicted_) {
      tell(std::move(loaded));
      return;
    }
    const Time done = now_ + loaded.footprint.reload_time + Duration(1);
    loads_.emplace(done, std::move(loaded));
  }

  void apply(const pool::UnloadModel& unload) {
    has_evicted_ = true;
    tell(pool::Unloaded{unload.weights, unload.device});
  }

  void apply(const pool::StartRun& start) {
    const Timing& timing = model_of(index_of(start.model)).timing;
    Duration takes = timing.curve(start.steps.size());
    if (timing.spread > 0) {
      // Log-normal, with the measured mean and deviation.
      const double variance = std::log1p(timing.spread * timing.spread);
      takes = scaled(takes, std::exp(std::sqrt(variance) * normal_(random_) - variance / 2));
    }
    lanes_[index_of(start.lanes.front())].start(
        start.run, start.steps.size(), std::max(takes + timing.overhead.run, Duration(1)), now_);
  }

  void apply(const pool::Answer& answer) {
    ++answered_;
    const Request& request = sent_[index_of(answer.request)];
    const uint32_t index = island_.models[request.model];
    if (request.index < requests_[index].warm_up) return;
    Served::Model& tally = served_.models[index];
    ++tally.requests;
    if (answer.outcome != pool::Outcome::kDone) {
      ++tally.refused;
      return;
    }
    const Deployment::Model& model = model_of(request.model);
    const Duration latency =
        now_ - request.at + (is_on_cards() ? model.timing.overhead.request : Duration::zero());
    tally.latency.add(latency);
    if (latency <= model.slo) ++tally.on_time;
  }

  // The rest change no run's end.
  void apply(const auto& /*action*/) {}

  const Deployment& deployment_;
  const Island& island_;
  std::span<const Requests> requests_;
  Served& served_;
  load::Random random_;
  std::normal_distribution<double> normal_;

  pool::Pool pool_;
  Time now_;
  // How far the pool's clock is ahead of the requests'.
  Duration setup_{};
  bool has_news_ = false;
  bool has_evicted_ = false;
  std::vector<SimulatedLane> lanes_;
  // By device, and one more.
  std::vector<size_t> first_lanes_;
  std::multimap<Time, pool::Loaded> loads_;
  // The next of each model.
  std::priority_queue<Request, std::vector<Request>, std::greater<>> coming_;
  // By id.
  std::vector<Request> sent_;
  size_t answered_ = 0;
};

}  // namespace

Requests draw_requests(const load::Arrivals& arrivals, Duration warm_up, Duration duration,
                       uint64_t seed, std::string_view stream) {
  Requests requests;
  if (arrivals.mean_rate() <= 0) return requests;
  load::Schedule schedule(arrivals, warm_up, duration, load::make_random(seed, stream, "arrivals"));
  while (const std::optional<Duration> due = schedule.next()) {
    requests.arrivals.emplace_back(std::max(Duration::zero(), warm_up + *due));
    if (*due < Duration::zero()) ++requests.warm_up;
  }
  return requests;
}

Served simulate_pool(const Deployment& deployment, std::span<const Requests> requests,
                     uint64_t seed) {
  RATEIO_CHECK(requests.size() == deployment.models.size());
  Served served;
  served.models.resize(requests.size());
  served.busy.resize(deployment.devices.size());
  Time first = kNever;
  for (const auto& [arrivals, warm_up] : requests) {
    if (warm_up < arrivals.size()) first = std::min(first, arrivals[warm_up]);
  }
  if (first == kNever) return served;
  for (const Island& island : islands_of(deployment)) {
    const Time last = SimulatedServer(deployment, island, requests, seed, served).play(first);
    served.length = std::max(served.length, last - first);
  }
  return served;
}

}  // namespace rateio::plan::serving
