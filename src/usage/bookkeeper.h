// Writes a server's ledger on a thread of its own, and holds pages back while the disk fails.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "usage/budgets.h"
#include "usage/ledger.h"

namespace rateio::usage {

// Safe from any thread. Only open() and the destructor wait for the disk.
class Bookkeeper {
 public:
  struct Settings {
    std::filesystem::path file;
    Ledger::Heading heading;
    Calendar calendar;
    // take_earlier() covers what follows this.
    Moment since;
    // Beyond this, the oldest pages that wait are dropped.
    size_t most_rows = 200'000;
  };

  struct Health {
    // Empty while all is well.
    std::string trouble;
    uint64_t failures = 0;
  };

  // Fails only for what will not pass: a newer or damaged ledger, or one in another currency.
  static Result<std::unique_ptr<Bookkeeper>> open(Settings settings);
  // Tries once more to write what waits, and logs what that loses.
  ~Bookkeeper();

  // The meter's pages, in order. One takes the place of its own last revision.
  void put(Page page);
  // Starts to write what waits.
  void flush();

  // What the ledger had from other processes. It comes once: at once, unless the disk fails.
  std::optional<Months> take_earlier();
  Health health() const;

 private:
  using Pages = std::vector<std::shared_ptr<const Page>>;

  explicit Bookkeeper(Settings settings) : settings_(std::move(settings)) {}

  Result<> read_earlier();
  Result<> write(const Pages& pages);
  bool write_some();
  void note(const Result<>& outcome);
  void work(const std::stop_token& stop);

  const Settings settings_;

  // The thread's own, while it runs.
  std::optional<Ledger> ledger_;
  bool has_read_ = false;
  Time next_complaint_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::shared_ptr<const Page>> waiting_;
  bool is_due_ = false;
  std::optional<Months> earlier_;
  Health health_;
  Time writing_since_ = kNever;

  std::jthread thread_;
};

}  // namespace rateio::usage
