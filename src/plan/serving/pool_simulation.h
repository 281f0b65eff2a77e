// Requests for several models, through the server's own scheduler on a simulated clock. The pool is
// told nothing of the timings: it learns them from the runs that it orders, as it does in service.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "load/arrivals.h"
#include "load/histogram.h"
#include "plan/serving/profile.h"

namespace rateio::plan::serving {

// Models are in memory from the start, wherever they may run and fit. One that must take another's
// place loads at this speed, which is assumed and not measured.
inline constexpr double kLoadedBytesPerSecond = 1 << 30;

// The devices of one server, and what they serve. Devices that share no model do not affect each
// other, and are simulated apart, so the cost grows with the most devices that models link.
struct Deployment {
  struct Device {
    uint32_t lanes = 1;
    // Cores also do the server's own work, so a request's overhead takes their time. On a card it
    // only delays. Devices that share a model are of one kind.
    bool is_card = true;
    // What models may take. None is no limit.
    std::optional<Bytes> memory;
  };

  struct Model {
    Timing timing;
    Duration slo{};
    // No more than the curve has is used.
    uint32_t max_batch = kMostBatch;
    // Of each copy.
    Bytes memory;
    // Indices of the devices that it may run on. Empty means all.
    std::vector<uint32_t> devices;
  };

  std::vector<Device> devices;
  std::vector<Model> models;
};

// One model's requests, of one row each.
struct Requests {
  // In order.
  std::vector<Time> arrivals;
  // So many of the first are not counted.
  size_t warm_up = 0;
};

// Drawn as `rateio load` draws them. `stream` keeps one model's draws apart from another's.
Requests draw_requests(const load::Arrivals& arrivals, Duration warm_up, Duration duration,
                       uint64_t seed, std::string_view stream);

struct Served {
  // Of the counted requests.
  struct Model {
    uint64_t requests = 0;
    uint64_t on_time = 0;
    // Shed, or turned away for any other reason. The rest were late.
    uint64_t refused = 0;
    // Of those that were answered. It may be empty.
    load::Histogram latency;

    double attainment() const {
      return requests == 0 ? 1 : static_cast<double>(on_time) / static_cast<double>(requests);
    }
  };

  std::vector<Model> models;
  // From the first counted arrival to the last answer.
  Duration length{};
  // By device: the time of its lanes together, within `length`.
  std::vector<Duration> busy;
};

// `requests` has an entry for each model. The same arguments give the same answer. It may be called
// from several threads at once.
Served simulate_pool(const Deployment& deployment, std::span<const Requests> requests,
                     uint64_t seed = 1);

struct RateSearch {
  // The part of each model's requests that must be on time.
  double attainment = 0.99;
  // As a part of the answer.
  double precision = 0.01;
  // About so many are counted in each trial, for all models together.
  size_t requests = 20'000;
  uint64_t seed = 1;
};

// The highest factor by which every model's rate can be multiplied, with each model still within
// its SLO; zero where even a trickle is not. `arrivals` has an entry for each model, with a rate
// above zero. For one model at a rate of 1, that is its highest rate.
double highest_scale(const Deployment& deployment, std::span<const load::Arrivals> arrivals,
                     const RateSearch& search = {});

}  // namespace rateio::plan::serving
