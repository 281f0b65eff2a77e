// Turns time, work and memory into priced pages, by the formula in docs/billing.md. It reads no
// clock. For one thread at a time.
#pragma once

#include <span>

#include "usage/page.h"

namespace rateio::usage {

// Bytes, by who pays for them.
using Holdings = std::map<Item, double>;

// One copy of some weights, and who has a claim on it.
struct SharedWeights {
  // With its KV cache.
  Bytes bytes;
  Bytes cache;
  uint64_t cells = 0;
  // The cells that sequences have now.
  std::map<Item, uint64_t> cells_in_use;
  // Distinct. Each tenant among them pays the same for all the rest, since alone it would need the
  // whole copy. With none, nobody pays.
  std::vector<Item> users;

  void add_to(Holdings& holdings) const;
};

class Meter {
 public:
  using WallTime = std::chrono::sys_time<Duration>;

  // Its pages get the ids from `first_id` up.
  Meter(int64_t first_id, const std::vector<Tariff>& tariffs);

  // Adds those at the end of `tariffs` that it lacks.
  void add_devices(std::span<const Tariff> tariffs);
  // From the next advance() on. The devices stay the same.
  void set_tariffs(std::vector<Tariff> tariffs);

  // Books the `elapsed` time of a steady clock, in which `used` was done and `held` was held.
  // `end` only says which page that goes on, so a calendar that jumps changes no amount. Returns
  // the pages that changed, in order.
  std::vector<Page> advance(WallTime end, Duration elapsed, const Uses& used, const Holdings& held);

 private:
  // Amounts are in millionths, with the fractions that no page has yet.
  struct Account {
    double accrued = 0;
    // What the open page's service has cost, beyond its uses.
    int64_t unspent = 0;
    std::map<Item, double> owed;
  };

  void open_page(Moment start);
  void add_service(Duration time, const Holdings& held);
  void add_work(const Uses& used);
  void settle();

  int64_t next_id_;
  std::vector<Tariff> tariffs_;
  std::map<std::string, size_t> places_;  // By device.
  std::vector<Account> accounts_;
  Page page_;
  bool is_open_ = false;
};

}  // namespace rateio::usage
