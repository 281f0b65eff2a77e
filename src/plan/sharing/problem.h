// All that a plan is made from: what was measured, what is wanted and what is assumed.
#pragma once

#include <algorithm>

#include "cluster/cards.h"
#include "plan/serving/profile.h"
#include "plan/sharing/traffic.h"

namespace rateio::plan::sharing {

inline constexpr uint32_t kMostCards = 2000;
// The part of each model's requests that must be on time.
inline constexpr double kAttainment = 0.99;

// From the weakest: what stands between two models.
enum class Isolation { kNone, kProcess, kHardware };

struct Assumptions {
  // Spare capacity: a plan must hold at 1 + this times the rates.
  double headroom = 0.1;
  // A batch must take less than this part of its SLO.
  std::optional<double> latency_budget;
  // Replicas that have a part of a card to themselves are counted by the budget and the measured
  // throughput alone, whatever the simulation then shows.
  bool is_by_rule = false;
  // The standard deviation of the gaps between arrivals, over their mean. Poisson's is 1.
  double burstiness = 1;
  // How much slower a share under MPS is than a MIG instance of its size.
  double interference = 0.1;
  Duration time_slice = std::chrono::milliseconds(2);
  Duration switch_time = std::chrono::microseconds(50);
  Bytes context_memory = mebibytes(512);
  // For a model with none in its profile or its workload.
  Bytes model_memory = mebibytes(2048);
  // For each request, in place of the profiles'.
  std::optional<Duration> overhead;
  uint32_t most_processes = 48;
  uint32_t cards_per_machine = 8;
  // For a device and an hour.
  std::optional<double> price;
  Isolation isolation = Isolation::kNone;
  // Stronger isolation is recommended while it costs no more than this part on top.
  double isolation_premium = 0.1;
  // For each card or replica in a simulation.
  uint32_t requests = 10'000;
  uint64_t seed = 1;
  Duration solver_time = std::chrono::seconds(2);
};

// Fewer for many models, so that the time to plan grows slowly.
inline uint32_t usual_requests(size_t models) {
  return std::clamp<size_t>(120'000 / models, 1500, Assumptions().requests);
}

// Where neither the profile nor the user gives one.
inline constexpr Duration kUsualOverhead = std::chrono::microseconds(200);

struct Hardware {
  std::string name;
  bool is_card = true;
  uint32_t lanes = 1;
  std::optional<Bytes> memory;
  std::span<const cluster::MigProfile> mig;
  // Whether every profile says that it was measured on this.
  bool is_confirmed = true;
};

struct Service {
  Workload workload;
  serving::Profile profile;
  Traffic traffic;
  serving::Overhead overhead;

  // What a process needs for this row beside its context, where that is not just assumed.
  std::optional<Bytes> known_memory(const serving::Measurement& row) const {
    if (workload.memory) return workload.memory;
    return row.memory ? row.memory : profile.weights;
  }
};

struct Problem {
  Hardware hardware;
  Assumptions assumptions;
  std::vector<Service> services;

  double price() const;
  double total_rate() const;
  Bytes model_memory(const Service& service, const serving::Measurement& row) const {
    return service.known_memory(row).value_or(assumptions.model_memory);
  }
  Bytes context_memory() const { return hardware.is_card ? assumptions.context_memory : Bytes(); }
  // Whether a batch of this row may be used, were it `stretch` times as slow as measured.
  bool is_within_budget(const Service& service, const serving::Measurement& row,
                        double stretch = 1) const;
};

struct CardChoice {
  // None is the device that the profiles name.
  std::optional<std::string> name;
  // Use the times as they are, though the profiles name another device.
  bool allows_mismatch = false;
};

Result<Problem> make_problem(std::vector<Workload> workloads, const serving::Profiles& profiles,
                             const CardChoice& card, Assumptions assumptions,
                             std::vector<std::string>& warnings);

}  // namespace rateio::plan::sharing
