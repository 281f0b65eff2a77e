#include "plan/sharing/offers.h"

#include <algorithm>

namespace rateio::plan::sharing {
namespace {

constexpr uint32_t kMostMpsClients = 48;

// Of the card's compute, for the rows of one size.
uint32_t measured_percent(const Problem& problem, const Service& service, uint32_t slices) {
  const std::span<const cluster::MigProfile> mig = problem.hardware.mig;
  const uint32_t whole =
      mig.empty() ? service.profile.rows.back().slices : mig.back().compute_slices;
  return slices == serving::kWholeDevice ? 100 : 100 * slices / whole;
}

// How much slower than measured a row of so many slices runs in a part. None if it cannot stand
// for that part.
std::optional<double> stretch_in(const Problem& problem, const Service& service, uint32_t slices,
                                 const PartSize& part) {
  const uint32_t measured = measured_percent(problem, service, slices);
  if (part.instance) return measured == part.percent ? std::optional(1.0) : std::nullopt;
  if (part.percent == 100) {
    return slices == service.profile.largest_size() ? std::optional(1.0) : std::nullopt;
  }
  // A share under MPS goes by the nearest sizes. It is taken to gain nothing on a smaller one, and
  // to lose in proportion on a larger.
  for (const uint32_t other : service.profile.sizes()) {
    const uint32_t between = measured_percent(problem, service, other);
    if (measured < between ? between <= part.percent
                           : between >= part.percent && between != measured) {
      return std::nullopt;
    }
  }
  return std::max(1.0, static_cast<double>(measured) / part.percent) *
         (1 + problem.assumptions.interference);
}

// None where it does not fit the part.
std::optional<Bytes> memory_in(const Problem& problem, const Service& service,
                               const serving::Measurement& row, const PartSize& part) {
  Bytes memory{(problem.model_memory(service, row) + problem.context_memory()).count *
               row.processes};
  // A row that was measured on an instance fitted it, whatever is assumed.
  const auto instance =
      std::ranges::find(problem.hardware.mig, row.slices, &cluster::MigProfile::compute_slices);
  if (!service.known_memory(row) && instance != problem.hardware.mig.end()) {
    memory = std::min(memory, instance->memory);
  }
  return !part.memory || memory <= *part.memory ? std::optional(memory) : std::nullopt;
}

// With the share that each could serve if it always ran its largest batch.
std::vector<Offer> candidates_for(const Problem& problem, const Service& service,
                                  const PartSize& part, double load) {
  std::vector<Offer> candidates;
  for (const serving::Measurement& row : service.profile.rows) {
    const std::optional<double> stretch = stretch_in(problem, service, row.slices, part);
    const std::optional<Bytes> memory = memory_in(problem, service, row, part);
    const bool has_clients = part.instance || row.processes == 1 ||
                             row.processes * 100 <= kMostMpsClients * part.percent;
    if (!stretch || !memory || !has_clients || !problem.is_within_budget(service, row, *stretch)) {
      continue;
    }
    const double most = row.throughput * row.processes * problem.hardware.lanes / *stretch;
    candidates.push_back({.row = row,
                          .stretch = *stretch,
                          .memory = *memory,
                          .share = most / (service.workload.rate * load)});
  }
  return candidates;
}

Server server_of(const Problem& problem, size_t service, const Offer& offer) {
  Server server = make_server(problem, service, offer.row);
  server.stretch = offer.stretch;
  return server;
}

}  // namespace

std::vector<PartSize> part_sizes(const Hardware& hardware, Strategy strategy) {
  std::vector<PartSize> sizes;
  if (strategy == Strategy::kMig) {
    for (const cluster::MigProfile& profile : hardware.mig) {
      sizes.push_back({profile.compute_slices,
                       100 * profile.compute_slices / hardware.mig.back().compute_slices,
                       profile.memory, &profile});
    }
  } else if (strategy == Strategy::kMps) {
    for (const uint32_t width : {1U, 2U, 4U, 8U, 12U, 14U, 16U, kMpsWidth}) {
      sizes.push_back({width, 100 * width / kMpsWidth, hardware.memory.transform([&](Bytes all) {
                         return mebibytes((all.count >> 20) * width / kMpsWidth);
                       })});
    }
  } else {
    sizes.push_back({.memory = hardware.memory});
  }
  return sizes;
}

std::vector<Offer> find_offers(const Problem& problem, size_t service,
                               std::span<const PartSize> sizes, double load, bool is_by_rule) {
  const Service& own = problem.services[service];
  std::vector<Offer> offers;
  Offer best;
  for (size_t size = 0; size < sizes.size() && best.share < 1; ++size) {
    std::vector<Offer> candidates = candidates_for(problem, own, sizes[size], load);
    // A request may wait for one batch and run in the next, so those that take under half of the
    // SLO are the likeliest. Of those with ample room, the one with the fewest processes will do.
    std::ranges::stable_sort(candidates, {}, [&](const Offer& offer) {
      const bool is_long = 2 * scaled(offer.row.latency, offer.stretch) > own.workload.slo;
      return std::tuple(is_long, -std::min(offer.share, 2.0), offer.row.processes, -offer.share);
    });
    const double before = best.share;
    for (Offer& offer : candidates) {
      offer.size = size;
      offer.share = std::min(offer.share, 1.0);
      if (offer.share <= best.share) continue;
      if (!is_by_rule) {
        Server server = server_of(problem, service, offer);
        offer.share = highest_that_holds(best.share, offer.share, [&](double share) {
          server.stream = {&own.traffic, share, load};
          const Window window = window_for({&server, 1}, problem.assumptions.requests);
          return keeps_slo_alone(server, window, problem.assumptions.seed);
        });
      }
      if (offer.share > best.share) best = offer;
    }
    if (best.share > before) offers.push_back(best);
  }
  return offers;
}

Outcome simulate_offer(const Problem& problem, size_t service, const Offer& offer, double share) {
  Server server = server_of(problem, service, offer);
  server.stream.share = share;
  return simulate_alone(server, window_for({&server, 1}, problem.assumptions.requests),
                        problem.assumptions.seed);
}

}  // namespace rateio::plan::sharing
