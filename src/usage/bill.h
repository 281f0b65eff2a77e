// Adds pages up into the lines of a report. It does no I/O.
#pragma once

#include "usage/calendar.h"

namespace rateio::usage {

inline constexpr int kMostDecimals = 6;

// Rounded to that many places. `money` is not negative.
Money rounded(Money money, int decimals);
std::string to_string(Money money, int decimals);

// What tells lines apart.
struct Grouping {
  bool day = false;
  bool hour = false;
  bool tenant = false;
  bool model = false;
  bool version = false;
  bool device = false;
  // Kubernetes' namespace.
  bool space = false;

  // Otherwise idle cost is a part of every line.
  bool has_idle_line() const { return tenant || model; }
};

struct Line {
  // Of its day or hour. Like each part of `item`, and `space`, it is set only where lines differ by
  // it.
  Moment start;
  Item item;
  std::string space;
  int64_t requests = 0;
  int64_t refused = 0;
  double card_seconds = 0;
  double device_seconds = 0;
  // The part of `device_seconds` that was in upstream servers.
  double estimated_seconds = 0;
  double memory_gib_hours = 0;
  int64_t input_tokens = 0;
  int64_t output_tokens = 0;
  Money cost;
  // The part of `cost` that is for nobody's use, and has not been spread.
  Money idle_cost;

  // All but `start`, `item` and `space`.
  Line& operator+=(const Line& more);
};

// By start, item and namespace.
using Lines = std::map<std::tuple<Moment, Item, std::string>, Line>;

class Bill {
 public:
  Bill(Calendar calendar, Grouping grouping) : calendar_(calendar), grouping_(grouping) {}

  // Pages come in order of their starts. `server` tells apart devices that have one name.
  Result<> add(size_t server, const Page& page);

  // A part of a cluster's bill, in any order.
  Result<> add_line(Moment quarter, const Line& line);

  // What the devices cost.
  Money total() const { return total_; }

  // In order, idle cost after the rest. Their costs are rounded to `decimals` so that they add up
  // to the rounded cost of the devices, and so that a tenant's add up alike in every grouping.
  std::vector<Line> lines(int decimals, bool spreads_idle) const;

  // By tenant, what devices of its own would have cost.
  std::map<std::string, Money> dedicated_costs();

 private:
  using Device = std::pair<size_t, std::string>;

  // In seconds of a whole device.
  struct Demand {
    double time = 0;
    double memory = 0;
  };

  struct Needs {
    // In devices, over its busiest quarter of an hour.
    double peak = 0;
    std::map<Device, double> seconds;
  };

  Result<> add_cost(Money cost);
  Moment start_of(Moment quarter) const;
  Line& line_of(Moment start, const Item& item, const std::string& space = {});
  void end_quarter();

  Calendar calendar_;
  Grouping grouping_;
  Lines lines_;
  Money total_;

  std::map<Moment, std::map<Device, Money>> device_costs_;  // By quarter.
  std::map<std::string, Needs> needs_;
  // Of the quarter that is being added.
  Moment quarter_;
  std::map<Device, double> served_;
  std::map<std::string, std::map<Device, Demand>> demands_;
};

}  // namespace rateio::usage
