#include "usage/ledger.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"

namespace rateio::usage {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kApplicationId = 0x5261746c;  // "Ratl"
constexpr int kPatienceInMilliseconds = 2000;

constexpr auto kMigrations = std::to_array<std::string_view>({R"(
CREATE TABLE heading (currency TEXT NOT NULL, timezone TEXT NOT NULL);
CREATE TABLE pages (id INTEGER PRIMARY KEY, start INTEGER NOT NULL, revision INTEGER NOT NULL);
CREATE INDEX pages_by_start ON pages (start);
CREATE TABLE service (
  page INTEGER NOT NULL, device TEXT NOT NULL,
  price_per_hour INTEGER NOT NULL, memory_weight REAL NOT NULL, lanes INTEGER NOT NULL,
  memory_bytes INTEGER NOT NULL, owner TEXT NOT NULL,
  nanoseconds INTEGER NOT NULL, cost INTEGER NOT NULL,
  PRIMARY KEY (page, device)) WITHOUT ROWID;
CREATE TABLE usage (
  page INTEGER NOT NULL, tenant TEXT NOT NULL, model TEXT NOT NULL, version INTEGER NOT NULL,
  device TEXT NOT NULL,
  requests INTEGER NOT NULL, refused INTEGER NOT NULL, failed INTEGER NOT NULL,
  input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
  device_nanoseconds INTEGER NOT NULL, byte_seconds INTEGER NOT NULL, cost INTEGER NOT NULL,
  PRIMARY KEY (page, tenant, model, version, device)) WITHOUT ROWID;
)"});

std::unexpected<Error> error_of(sqlite3* database, std::string_view name) {
  const int code = sqlite3_errcode(database) & 0xff;
  if (code == SQLITE_NOTADB || code == SQLITE_CORRUPT || code == SQLITE_ERROR) {
    return fail(Code::kUnsupported, "{} is damaged, or is not a ledger: {}", name,
                sqlite3_errmsg(database));
  }
  const int cause =
      code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(database) : 0;
  return fail(Code::kUnavailable, "{}: {}{}", name, sqlite3_errmsg(database),
              cause != 0 ? fmt::format(" ({})", std::strerror(cause)) : "");
}

class Statement {
 public:
  Statement(sqlite3* database, std::string_view name, const char* sql)
      : database_(database), name_(name) {
    sqlite3_prepare_v2(database, sql, -1, &statement_, nullptr);
  }
  Statement(Statement&&) = delete;
  ~Statement() { sqlite3_finalize(statement_); }

  // Calls `on_row` for each row, whose columns it takes in order.
  Result<> for_each(const auto& on_row, const auto&... values) {
    if (statement_ == nullptr) return error_of(database_, name_);
    sqlite3_reset(statement_);
    [[maybe_unused]] int place = 0;
    (bind(++place, values), ...);
    int code = 0;
    while ((code = sqlite3_step(statement_)) == SQLITE_ROW) {
      column_ = 0;
      on_row();
    }
    if (code != SQLITE_DONE) return error_of(database_, name_);
    return {};
  }
  Result<> run(const auto&... values) {
    return for_each([] {}, values...);
  }

  int64_t integer() { return sqlite3_column_int64(statement_, column_++); }
  double real() { return sqlite3_column_double(statement_, column_++); }
  // Whoever wrote the file, it is one line of UTF-8.
  std::string text() {
    const unsigned char* start = sqlite3_column_text(statement_, column_++);
    return printable(start != nullptr ? reinterpret_cast<const char*>(start) : "");
  }

 private:
  void bind(int place, int64_t value) { sqlite3_bind_int64(statement_, place, value); }
  void bind(int place, double value) { sqlite3_bind_double(statement_, place, value); }
  void bind(int place, const std::string& value) {
    sqlite3_bind_text(statement_, place, value.c_str(), -1, SQLITE_STATIC);
  }

  sqlite3* database_;
  std::string_view name_;
  sqlite3_stmt* statement_ = nullptr;
  int column_ = 0;
};

std::string uri_of(const fs::path& file) {
  std::string uri = "file:";
  for (const char c : file.string()) {
    uri += fmt::format("%{:02x}", static_cast<unsigned char>(c));
  }
  return uri;
}

// What the meter makes sure of, and a bill relies on.
bool adds_up(const Page& page) {
  std::map<std::string_view, int64_t> left;
  for (const Service& service : page.services) {
    if (service.cost < Money{} || service.tariff.lanes < 1) return false;
    left[service.tariff.device] = service.cost.millionths;
  }
  for (const auto& [item, use] : page.uses) {
    if (use.cost < Money{} || use.cost.millionths > left[item.device]) return false;
    left[item.device] -= use.cost.millionths;
  }
  return true;
}

}  // namespace

Migrations released_migrations() { return kMigrations; }

void Ledger::Closer::operator()(sqlite3* database) const { sqlite3_close(database); }

Result<> Ledger::connect(const std::string& uri, int flags) {
  sqlite3* database = nullptr;
  const int code = sqlite3_open_v2(uri.c_str(), &database, flags | SQLITE_OPEN_URI, nullptr);
  database_.reset(database);
  if (code != SQLITE_OK) return error_of(database, name_);
  sqlite3_busy_timeout(database, kPatienceInMilliseconds);
  return {};
}

Result<> Ledger::execute(std::string_view sql) {
  if (sqlite3_exec(database_.get(), std::string(sql).c_str(), nullptr, nullptr, nullptr) != 0) {
    return error_of(database_.get(), name_);
  }
  return {};
}

Result<int64_t> Ledger::number(const char* sql) {
  Statement query(database_.get(), name_, sql);
  int64_t found = 0;
  RATEIO_TRY(query.for_each([&] { found = query.integer(); }));
  return found;
}

Result<size_t> Ledger::version(Migrations migrations) {
  const int64_t tables = RATEIO_TRY(number("SELECT count(*) FROM sqlite_schema"));
  if (tables == 0) return 0;
  const int64_t application = RATEIO_TRY(number("PRAGMA application_id"));
  const int64_t found = RATEIO_TRY(number("PRAGMA user_version"));
  if (application != kApplicationId || found < 1) {
    return fail(Code::kUnsupported, "{} is a database, but not a ledger", name_);
  }
  if (found > std::ssize(migrations)) {
    return fail(Code::kUnsupported,
                "{} is a ledger of version {}, and this release knows only up to {}; use a newer "
                "release",
                name_, found, migrations.size());
  }
  return static_cast<size_t>(found);
}

Result<> Ledger::migrate(size_t from, Migrations migrations) {
  if (from == migrations.size()) return {};
  for (const std::string_view step : migrations.subspan(from)) RATEIO_TRY(execute(step));
  return execute(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", kApplicationId,
                             migrations.size()));
}

Result<> Ledger::read_heading() {
  is_priced_ = RATEIO_TRY(number("SELECT EXISTS (SELECT 1 FROM service WHERE cost > 0)")) != 0;
  Statement query(database_.get(), name_, "SELECT currency, timezone FROM heading");
  return query.for_each([&] { heading_ = {query.text(), query.text()}; });
}

Result<> Ledger::check_currency(std::string_view currency) const {
  if (!is_priced_ || heading_.currency == currency) return {};
  return fail(Code::kInvalid,
              "{} is in {}, but billing.currency is {}; change it back, or use a new \"state\"",
              name_, heading_.currency, currency);
}

Result<Ledger> Ledger::open_to_write(const fs::path& file, const Heading& heading,
                                     Migrations migrations) {
  Ledger ledger;
  ledger.name_ = printable(file.string());
  RATEIO_TRY(ledger.connect(uri_of(file), SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE));
  // A reader that may not write cannot make the log's files, so they stay.
  int persists = 1;
  sqlite3_file_control(ledger.database_.get(), "main", SQLITE_FCNTL_PERSIST_WAL, &persists);
  // Before anything is changed in a file that is not ours.
  const size_t found = RATEIO_TRY(ledger.version(migrations));
  // A commit that the kernel has survives the process. Only checkpoints wait for the disk.
  RATEIO_TRY(ledger.execute(
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 128;"
      "PRAGMA journal_size_limit = 4194304; BEGIN IMMEDIATE"));
  RATEIO_TRY(ledger.migrate(found, migrations));
  RATEIO_TRY(ledger.read_heading());
  RATEIO_TRY(ledger.check_currency(heading.currency));
  RATEIO_TRY(ledger.execute("DELETE FROM heading"));
  RATEIO_TRY(Statement(ledger.database_.get(), ledger.name_,
                       "INSERT INTO heading (currency, timezone) VALUES (?, ?)")
                 .run(heading.currency, heading.timezone));
  RATEIO_TRY(ledger.execute("COMMIT"));
  ledger.heading_ = heading;
  return ledger;
}

Result<> Ledger::begin_reading(const std::string& uri) {
  RATEIO_TRY(connect(uri, SQLITE_OPEN_READONLY));
  // Only then does SQLite keep the log's index in memory, rather than in a file.
  if (uri.ends_with("unix-none")) RATEIO_TRY(execute("PRAGMA locking_mode = EXCLUSIVE"));
  return execute("BEGIN; SELECT count(*) FROM sqlite_schema");
}

Result<Ledger> Ledger::open_to_read(const fs::path& file, Migrations migrations) {
  Ledger ledger;
  ledger.name_ = printable(file.string());
  std::error_code error;
  const fs::path real = fs::canonical(file, error);
  if (error) return fail(Code::kUnavailable, "{}: {}", ledger.name_, error.message());
  if (!fs::is_regular_file(real, error)) {
    return fail(Code::kUnsupported, "{} is not a file", ledger.name_);
  }
  // A server has both of the log's files. Where one is missing nobody writes, so no lock is needed,
  // and SQLite must not make them.
  const std::string uri = uri_of(real);
  const bool has_index = fs::exists(real.string() + "-shm", error);
  if (!fs::exists(real.string() + "-wal", error)) {
    RATEIO_TRY(ledger.begin_reading(uri + "?immutable=1"));
  } else if (!has_index) {
    RATEIO_TRY(ledger.begin_reading(uri + "?vfs=unix-none"));
  } else {
    RATEIO_TRY(ledger.begin_reading(uri + "?readonly_shm=1"));
  }

  if (const size_t found = RATEIO_TRY(ledger.version(migrations)); found < migrations.size()) {
    const std::unique_ptr<sqlite3, Closer> original = std::move(ledger.database_);
    RATEIO_TRY(ledger.connect(":memory:", SQLITE_OPEN_READWRITE));
    sqlite3* copy = ledger.database_.get();
    sqlite3_backup* backup = sqlite3_backup_init(copy, "main", original.get(), "main");
    const bool is_whole = backup != nullptr && sqlite3_backup_step(backup, -1) == SQLITE_DONE;
    if (sqlite3_backup_finish(backup) != SQLITE_OK || !is_whole)
      return error_of(copy, ledger.name_);
    RATEIO_TRY(ledger.migrate(found, migrations));
  }
  RATEIO_TRY(ledger.read_heading());
  return ledger;
}

Result<std::vector<Ledger::Listing>> Ledger::list(Period period) {
  Statement query(
      database_.get(), name_,
      "SELECT start, id, revision FROM pages WHERE start >= ? AND start < ? ORDER BY start");
  std::vector<Listing> found;
  const auto take = [&] {
    found.push_back(
        {Moment(std::chrono::seconds(query.integer())), query.integer(), query.integer()});
  };
  RATEIO_TRY(query.for_each(take, period.from.time_since_epoch().count(),
                            period.to.time_since_epoch().count()));
  return found;
}

Result<Page> Ledger::read(const Listing& listing) {
  Page page{listing.id, listing.revision, listing.start};
  Statement service(database_.get(), name_,
                    "SELECT device, price_per_hour, memory_weight, lanes, memory_bytes, owner, "
                    "nanoseconds, cost FROM service WHERE page = ?");
  const auto take_service = [&] {
    page.services.push_back(
        {Tariff{service.text(), Money{service.integer()}, service.real(), service.integer(),
                Bytes{static_cast<uint64_t>(service.integer())}, service.text()},
         Duration(service.integer()), Money{service.integer()}});
  };
  RATEIO_TRY(service.for_each(take_service, page.id));
  Statement use(database_.get(), name_,
                "SELECT tenant, model, version, device, requests, refused, failed, input_tokens, "
                "output_tokens, device_nanoseconds, byte_seconds, cost FROM usage WHERE page = ?");
  const auto take_use = [&] {
    Item item{use.text(), use.text(), use.integer(), use.text()};
    page.uses.emplace_hint(
        page.uses.end(), std::move(item),
        Use{use.integer(), use.integer(), use.integer(), use.integer(), use.integer(),
            Duration(use.integer()), use.integer(), Money{use.integer()}});
  };
  RATEIO_TRY(use.for_each(take_use, page.id));
  if (adds_up(page)) return page;
  return fail(Code::kUnsupported, "{} is damaged: the costs of page {} do not add up", name_,
              page.id);
}

// A later revision has every row of an earlier one, so none is ever left over.
Result<> Ledger::insert(const Page& page) {
  RATEIO_TRY(Statement(database_.get(), name_, "REPLACE INTO pages VALUES (?, ?, ?)")
                 .run(page.id, page.start.time_since_epoch().count(), page.revision));
  Statement services(database_.get(), name_,
                     "REPLACE INTO service VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)");
  for (const auto& [tariff, time, cost] : page.services) {
    RATEIO_TRY(services.run(page.id, tariff.device, tariff.price_per_hour.millionths,
                            tariff.memory_weight, tariff.lanes,
                            static_cast<int64_t>(tariff.memory.count), tariff.owner, time.count(),
                            cost.millionths));
  }
  Statement uses(database_.get(), name_,
                 "REPLACE INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
  for (const auto& [item, use] : page.uses) {
    RATEIO_TRY(uses.run(page.id, item.tenant, item.model, item.version, item.device, use.requests,
                        use.refused, use.failed, use.input_tokens, use.output_tokens,
                        use.device_time.count(), use.byte_seconds, use.cost.millionths));
  }
  return {};
}

Result<> Ledger::write(std::span<const std::shared_ptr<const Page>> pages) {
  Result<> written = [&]() -> Result<> {
    RATEIO_TRY(execute("BEGIN IMMEDIATE"));
    for (const std::shared_ptr<const Page>& page : pages) RATEIO_TRY(insert(*page));
    return execute("COMMIT");
  }();
  // Some errors end the transaction, and others leave it open.
  if (sqlite3_get_autocommit(database_.get()) == 0) std::ignore = execute("ROLLBACK");
  return written;
}

bool Ledger::has_moved() {
  int moved = 0;
  sqlite3_file_control(database_.get(), "main", SQLITE_FCNTL_HAS_MOVED, &moved);
  // Its log has stayed behind, where a new ledger will replace it.
  if (moved != 0) sqlite3_wal_checkpoint(database_.get(), "main");
  return moved != 0;
}

Result<> read_merged(std::span<Ledger> ledgers, Period period,
                     const std::function<Result<>(size_t, const Page&)>& visit) {
  struct Found {
    Ledger::Listing listing;
    size_t place = 0;
  };
  std::vector<Found> all;
  std::vector<int64_t> revisions(ledgers.size());
  for (size_t place = 0; place < ledgers.size(); ++place) {
    const std::vector<Ledger::Listing> listed = RATEIO_TRY(ledgers[place].list(period));
    for (const Ledger::Listing& listing : listed) {
      all.push_back({listing, place});
      revisions[place] += listing.revision;
    }
  }
  // Ties go to the fuller ledger, so that an old copy does not pass for another server.
  std::ranges::sort(all, {}, [&](const Found& found) {
    return std::tuple(found.listing.start, found.listing.id, -found.listing.revision,
                      -revisions[found.place], found.place);
  });
  const Found* last = nullptr;
  for (const Found& found : all) {
    if (last != nullptr && last->listing.id == found.listing.id) continue;
    last = &found;
    const Page page = RATEIO_TRY(ledgers[found.place].read(found.listing));
    RATEIO_TRY(visit(found.place, page));
  }
  return {};
}

}  // namespace rateio::usage
