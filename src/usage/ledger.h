// Pages in an SQLite file. docs/billing.md has its tables.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "usage/calendar.h"

struct sqlite3;

namespace rateio::usage {

inline constexpr std::string_view kLedgerName = "ledger.db";
inline constexpr size_t kMostLedgers = 256;

// Element N is the SQL that takes a ledger from version N to the next. Once released, none changes.
using Migrations = std::span<const std::string_view>;
Migrations released_migrations();

// Every error names the file. It is kUnavailable where trying again may help, as on a full disk,
// kInvalid where the currency is at fault, and otherwise kUnsupported. For one thread at a time.
class Ledger {
 public:
  struct Heading {
    std::string currency;
    std::string timezone;
  };

  struct Listing {
    Moment start;
    int64_t id = 0;
    int64_t revision = 0;
  };

  // Makes or migrates the file. It takes another currency only while nothing in it has a cost.
  static Result<Ledger> open_to_write(const std::filesystem::path& file, const Heading& heading,
                                      Migrations migrations = released_migrations());
  // The file as it is now, in the latest version. It needs no right to write, changes nothing, and
  // holds up no writer.
  static Result<Ledger> open_to_read(const std::filesystem::path& file,
                                     Migrations migrations = released_migrations());

  const std::string& name() const { return name_; }
  // Empty in a file that no server has written to yet.
  const Heading& heading() const { return heading_; }
  // Something in it has a cost, so its currency matters.
  bool is_priced() const { return is_priced_; }
  // Fails where it has costs in another.
  Result<> check_currency(std::string_view currency) const;

  // In order of their starts.
  Result<std::vector<Listing>> list(Period period);
  Result<Page> read(const Listing& listing);

  // All of them or none. After an error it may be either, and writing them again is right.
  Result<> write(std::span<const std::shared_ptr<const Page>> pages);
  // Somebody has removed or renamed the file, which is then made whole.
  bool has_moved();

 private:
  struct Closer {
    void operator()(sqlite3* database) const;
  };

  Result<> connect(const std::string& uri, int flags);
  Result<> begin_reading(const std::string& uri);
  Result<> execute(std::string_view sql);
  Result<int64_t> number(const char* sql);
  Result<size_t> version(Migrations migrations);
  Result<> migrate(size_t from, Migrations migrations);
  Result<> read_heading();
  Result<> insert(const Page& page);

  std::string name_;
  std::unique_ptr<sqlite3, Closer> database_;
  Heading heading_;
  bool is_priced_ = false;
};

// Visits the pages that start in the period, in order, with the place of their ledger. Of a page
// that several have, only the latest revision counts.
Result<> read_merged(std::span<Ledger> ledgers, Period period,
                     const std::function<Result<>(size_t, const Page&)>& visit);

}  // namespace rateio::usage
