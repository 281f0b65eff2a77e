#include "usage/bookkeeper.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "usage/bill.h"

namespace rateio::usage {
namespace {

// Keeps a try cheap when much has been held back.
constexpr size_t kMostPagesAtOnce = 8;
constexpr Duration kLongestWrite = std::chrono::seconds(10);
constexpr Duration kBetweenComplaints = std::chrono::minutes(1);

size_t rows_of(const Page& page) { return page.services.size() + page.uses.size(); }

// So that it can still be billed by hand.
void log_loss(const Page& page, const Bookkeeper::Settings& settings) {
  Month totals;
  totals.add(page);
  std::string costs;
  for (const auto& [name, tenant] : totals.tenants) {
    costs += fmt::format("{} {}, ", quote(name), to_string(tenant.cost, kMostDecimals));
  }
  log::error("the ledger has lost all or the end of page {}, from {}, which cost in {}: {}idle {}",
             page.id, settings.calendar.time_name(page.start), settings.heading.currency, costs,
             to_string(totals.idle, kMostDecimals));
}

}  // namespace

Result<std::unique_ptr<Bookkeeper>> Bookkeeper::open(Settings settings) {
  std::unique_ptr<Bookkeeper> keeper(new Bookkeeper(std::move(settings)));
  const Result<> opened = keeper->write({});
  if (!opened && opened.error().code != Code::kUnavailable) return std::unexpected(opened.error());
  keeper->note(opened);
  keeper->thread_ = std::jthread(std::bind_front(&Bookkeeper::work, keeper.get()));
  return keeper;
}

Bookkeeper::~Bookkeeper() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  thread_.join();
  while (write_some()) continue;
  for (const std::shared_ptr<const Page>& page : waiting_) log_loss(*page, settings_);
}

void Bookkeeper::put(Page page) {
  auto latest = std::make_shared<const Page>(std::move(page));
  Pages dropped;
  {
    const std::scoped_lock lock(mutex_);
    if (!waiting_.empty() && waiting_.back()->id == latest->id) waiting_.pop_back();
    waiting_.push_back(std::move(latest));
    size_t rows = 0;
    for (const std::shared_ptr<const Page>& held : waiting_) rows += rows_of(*held);
    // The page that has just ended always gets its chance.
    for (; rows > settings_.most_rows && waiting_.size() > 2; waiting_.pop_front()) {
      rows -= rows_of(*dropped.emplace_back(waiting_.front()));
    }
  }
  for (const std::shared_ptr<const Page>& lost : dropped) log_loss(*lost, settings_);
}

void Bookkeeper::flush() {
  const std::scoped_lock lock(mutex_);
  is_due_ = true;
  changed_.notify_one();
}

std::optional<Months> Bookkeeper::take_earlier() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(earlier_, std::nullopt);
}

Bookkeeper::Health Bookkeeper::health() const {
  const std::scoped_lock lock(mutex_);
  if (writing_since_ > now() - kLongestWrite) return health_;
  return {fmt::format("{}: a write has taken over {}", printable(settings_.file.string()),
                      rateio::to_string(kLongestWrite)),
          health_.failures};
}

// Read-only, so that budgets hold even where nothing can be written.
Result<> Bookkeeper::read_earlier() {
  std::error_code error;
  if (!std::filesystem::exists(settings_.file, error) && !error) return {};
  Ledger ledger = RATEIO_TRY(Ledger::open_to_read(settings_.file));
  RATEIO_TRY(ledger.check_currency(settings_.heading.currency));
  Months months;
  RATEIO_TRY(read_merged({&ledger, 1}, {.from = settings_.since}, [&](size_t, const Page& page) {
    months[settings_.calendar.month_of(page.start).from].add(page);
    return Result<>();
  }));
  const std::scoped_lock lock(mutex_);
  earlier_ = std::move(months);
  return {};
}

Result<> Bookkeeper::write(const Pages& pages) {
  // Before any page of this process is there, which would count twice.
  if (!has_read_) RATEIO_TRY(read_earlier());
  has_read_ = true;
  if (ledger_ && ledger_->has_moved()) {
    log::error("{} was moved or removed, so a new ledger is begun", ledger_->name());
    ledger_.reset();
  }
  if (!ledger_) ledger_ = RATEIO_TRY(Ledger::open_to_write(settings_.file, settings_.heading));
  return ledger_->write(pages);
}

// Returns whether there is more to write at once.
bool Bookkeeper::write_some() {
  std::unique_lock lock(mutex_);
  if (waiting_.empty()) return false;
  const bool has_more = waiting_.size() > kMostPagesAtOnce;
  const Pages pages(waiting_.begin(),
                    has_more ? waiting_.begin() + kMostPagesAtOnce : waiting_.end());
  writing_since_ = now();
  lock.unlock();
  const Result<> written = write(pages);
  note(written);
  if (!written) return false;
  lock.lock();
  // One that has been revised meanwhile stays.
  std::erase_if(waiting_, [&](const auto& page) { return std::ranges::contains(pages, page); });
  return has_more;
}

void Bookkeeper::note(const Result<>& outcome) {
  std::unique_lock lock(mutex_);
  writing_since_ = kNever;
  const bool was_well =
      std::exchange(health_.trouble, outcome ? "" : outcome.error().message).empty();
  if (!outcome) ++health_.failures;
  lock.unlock();
  if (outcome && !was_well) log::info("the ledger is being written again");
  if (outcome || (!was_well && now() < next_complaint_)) return;
  next_complaint_ = now() + kBetweenComplaints;
  log::error("the ledger cannot be written, so usage is held in memory until it can: {}",
             outcome.error().message);
}

void Bookkeeper::work(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "ledger");
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return is_due_; })) {
    is_due_ = false;
    lock.unlock();
    while (write_some()) continue;
    lock.lock();
  }
}

}  // namespace rateio::usage
