// The unit in which usage is metered, stored and merged.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "base/money.h"
#include "base/units.h"

namespace rateio::usage {

using Moment = std::chrono::sys_seconds;

// Every time zone's hours begin on one of UTC's quarters.
using Quarters = std::chrono::duration<int64_t, std::ratio<900>>;

// Starts the name of an upstream as a device, which no real one can have. Its time is an estimate.
inline constexpr std::string_view kUpstreamDevice = "upstream:";

// What a use is booked under.
struct Item {
  std::string tenant;
  // Empty for what a tenant leaves unused of its dedicated device.
  std::string model;
  int64_t version = 0;
  // Empty for a request that never ran.
  std::string device;

  auto operator<=>(const Item&) const = default;
};

struct Use {
  // Each request that ends is in one of the three.
  int64_t requests = 0;
  int64_t refused = 0;
  int64_t failed = 0;
  int64_t input_tokens = 0;
  int64_t output_tokens = 0;
  Duration device_time{};
  int64_t byte_seconds = 0;
  Money cost;

  Use& operator+=(const Use& more) {
    requests += more.requests;
    refused += more.refused;
    failed += more.failed;
    input_tokens += more.input_tokens;
    output_tokens += more.output_tokens;
    device_time += more.device_time;
    byte_seconds += more.byte_seconds;
    cost = cost + more.cost;
    return *this;
  }
  bool operator==(const Use&) const = default;
};

using Uses = std::map<Item, Use>;

// What a device is, and what it costs.
struct Tariff {
  std::string device;
  Money price_per_hour;
  double memory_weight = 0;
  int64_t lanes = 1;
  // Its budget for models.
  Bytes memory;
  // The tenant that it is dedicated to, if any.
  std::string owner;

  bool operator==(const Tariff&) const = default;
};

struct Service {
  Tariff tariff;
  Duration time{};
  Money cost;

  bool operator==(const Service&) const = default;
};

// What one process did at one set of tariffs, within one quarter of an hour. It holds totals, not
// additions, so to store it twice changes nothing. The uses of a device never cost more than its
// service, and the difference is idle cost.
struct Page {
  // No other page of any ledger has it.
  int64_t id = 0;
  // Of two copies, the one with the higher has all that the other has.
  int64_t revision = 0;
  // Of its quarter.
  Moment start;
  std::vector<Service> services;
  Uses uses;

  Money idle_cost(const Service& service) const {
    Money left = service.cost;
    for (const auto& [item, use] : uses) {
      if (item.device == service.tariff.device) left = left - use.cost;
    }
    return left;
  }
  bool operator==(const Page&) const = default;
};

}  // namespace rateio::usage
