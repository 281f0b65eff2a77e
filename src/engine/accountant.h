#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/money.h"
#include "config/config.h"

namespace rateio::engine {

class Engine;

// This calendar month so far, as `rateio usage` would have it.
struct Spending {
  struct Tenant {
    std::string name;
    Money cost;
    std::optional<Money> budget;
    bool is_refused = false;
    uint64_t requests = 0;
    uint64_t tokens = 0;
  };

  std::string currency;
  // "2026-12"
  std::string month;
  // Whether any device has a price.
  bool is_priced = false;
  std::vector<Tenant> tenants;
  Money idle;
  // Why the ledger cannot be written now. Empty where it can.
  std::string trouble;
};

// Meters the engine's work, keeps the ledger, and holds tenants to their budgets. It observes the
// engine, so make it before Engine::start(). Safe from any thread.
class Accountant {
 public:
  // With no `records` folder, nothing outlives the process.
  static Result<std::unique_ptr<Accountant>> open(Engine& engine,
                                                  const std::filesystem::path& records);
  // Writes all that is left. Requires Engine::stop().
  ~Accountant();

  // Refuses a reload that the ledger could not follow.
  Result<> check(const config::Config& fresh) const;

  // At most a second old. Never waits for the disk.
  Spending spending() const;

 private:
  struct State;

  Accountant();

  std::unique_ptr<State> state_;
};

}  // namespace rateio::engine
