#include "engine/accountant.h"

#include <pthread.h>

#include <csignal>

#include "base/clock.h"
#include "config/billing.h"
#include "engine/engine.h"
#include "engine/meter_reader.h"
#include "telemetry/billing_metrics.h"
#include "usage/bookkeeper.h"

namespace rateio::engine {
namespace {

// How often memory is sampled and budgets are reviewed. The ledger is written every other time.
constexpr Duration kSampleInterval = std::chrono::milliseconds(250);
// That goes through every tenant, model and pair of them that has had work in the open page. With
// thousands of those it is done less often, so that it takes a small part of a core.
constexpr int kRestForEachTick = 25;
constexpr Duration kLongestSampleInterval = std::chrono::seconds(5);

usage::Moment wall_moment() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

}  // namespace

struct Accountant::State final : Observer {
  State(Engine& observed, usage::Calendar zone, std::unique_ptr<usage::Bookkeeper> keeper)
      : engine(observed),
        billing(*observed.catalog()->config().billing),
        calendar(zone),
        bookkeeper(std::move(keeper)),
        meter(observed),
        metrics(observed.metrics().registry()),
        budgets(zone, billing.currency) {}

  // A reload's budgets hold from its first request, so they are not left to the next tick.
  void on_catalog(const std::shared_ptr<const Catalog>& next) override {
    const std::scoped_lock lock(mutex);
    catalog = next;
    review_budgets();
    has_reloaded = true;
    changed.notify_one();
  }

  // Requires the lock.
  void review_budgets() {
    const usage::Moment moment = wall_moment();
    if (bookkeeper) {
      if (const std::optional<usage::Months> more = bookkeeper->take_earlier()) budgets.add(*more);
    }
    budgets.set_time(moment);
    const config::Config& config = catalog->config();
    std::map<std::string, Spending::Tenant> tenants;
    for (const auto& [name, spent] : budgets.month().tenants) {
      tenants[name] = {.name = name,
                       .cost = spent.cost,
                       .requests = static_cast<uint64_t>(spent.requests),
                       .tokens = static_cast<uint64_t>(spent.tokens)};
    }
    for (uint32_t id = 0; id < config.tenants.size(); ++id) {
      const config::Tenant& tenant = config.tenants[id];
      if (tenant.is_retired) continue;
      usage::Budgets::Standing standing = budgets.review(tenant, notices);
      Spending::Tenant& shown = tenants[tenant.name];
      shown.name = tenant.name;
      shown.budget = tenant.quota.monthly_budget;
      shown.is_refused = standing.refusal.has_value();
      levels[tenant.name] = standing.level;
      catalog->bar(TenantId{id}, std::move(standing.refusal));
    }
    spending.currency = billing.currency;
    spending.month = calendar.month_name(moment);
    spending.is_priced = config::has_prices(config);
    spending.idle = budgets.month().idle;
    spending.tenants.clear();
    for (auto& [name, tenant] : tenants) spending.tenants.push_back(std::move(tenant));
  }

  void tick() {
    const std::vector<usage::Page> pages = meter.read();
    usage::Bookkeeper::Health health;
    if (bookkeeper) {
      for (const usage::Page& page : pages) bookkeeper->put(page);
      if (++ticks % 2 == 0) bookkeeper->flush();
      health = bookkeeper->health();
    }
    std::unique_lock lock(mutex);
    for (const usage::Page& page : pages) budgets.put(page);
    review_budgets();
    spending.trouble = health.trouble;
    const Spending shown = spending;
    std::map<std::string, usage::Budgets::Level> reached = levels;
    const std::vector<usage::Budgets::Notice> news = std::exchange(notices, {});
    lock.unlock();

    for (const Spending::Tenant& tenant : shown.tenants) {
      metrics.set_tenant(tenant.name, tenant.cost, tenant.budget,
                         static_cast<int>(reached[tenant.name]));
      reached.erase(tenant.name);
    }
    // They have left the config, and spent nothing this month.
    for (const auto& [name, level] : reached) metrics.set_tenant(name, {}, std::nullopt, 0);
    metrics.set_idle_cost(shown.idle);
    metrics.set_ledger(health.trouble.empty(), health.failures);
    for (const usage::Budgets::Notice& notice : news) announce(notice);
  }

  void announce(const usage::Budgets::Notice& notice) {
    log::write(notice.action == "budget.lift" ? log::Level::kInfo : log::Level::kWarning, "{}",
               fmt::make_format_args(notice.text));
    engine.audit().record({.actor = "server",
                           .action = notice.action,
                           .object = notice.tenant,
                           .details = {notice.text}});
  }

  void keep_time(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "meter");
    for (Duration interval = kSampleInterval; !stop.stop_requested();) {
      std::unique_lock lock(mutex);
      changed.wait_for(lock, stop, interval, [&] { return has_reloaded; });
      has_reloaded = false;
      lock.unlock();
      const Duration before = thread_cpu_time();
      tick();
      interval = std::clamp(kRestForEachTick * (thread_cpu_time() - before), kSampleInterval,
                            kLongestSampleInterval);
    }
  }

  Engine& engine;
  // As at the start. Only what a reload cannot change is read from it.
  const config::Billing billing;
  const usage::Calendar calendar;
  // Null where nothing is kept.
  const std::unique_ptr<usage::Bookkeeper> bookkeeper;
  MeterReader meter;

  // For tick() alone.
  telemetry::BillingMetrics metrics;
  uint64_t ticks = 0;

  // Guards all that follows. The engine's lock may be held when it is taken, and never the reverse.
  std::mutex mutex;
  std::condition_variable_any changed;
  std::shared_ptr<const Catalog> catalog;
  bool has_reloaded = false;
  usage::Budgets budgets;
  // Of every tenant that the server has had.
  std::map<std::string, usage::Budgets::Level> levels;
  std::vector<usage::Budgets::Notice> notices;
  Spending spending;

  std::jthread thread;
};

Accountant::Accountant() = default;

Result<std::unique_ptr<Accountant>> Accountant::open(Engine& engine,
                                                     const std::filesystem::path& records) {
  // A limit on the size of files then fails a write, rather than ending the server.
  std::signal(SIGXFSZ, SIG_IGN);
  const config::Billing billing = *engine.catalog()->config().billing;
  const usage::Calendar calendar = RATEIO_TRY(usage::Calendar::in(billing.timezone));
  std::unique_ptr<usage::Bookkeeper> bookkeeper;
  if (!records.empty()) {
    bookkeeper = RATEIO_TRY(usage::Bookkeeper::open({records / usage::kLedgerName,
                                                     {billing.currency, billing.timezone},
                                                     calendar,
                                                     calendar.month_of(wall_moment()).from}));
  }
  std::unique_ptr<Accountant> accountant(new Accountant);
  accountant->state_ = std::make_unique<State>(engine, calendar, std::move(bookkeeper));
  State& state = *accountant->state_;
  engine.observe(state.meter);
  engine.observe(state);
  state.tick();
  state.thread = std::jthread(std::bind_front(&State::keep_time, &state));
  return accountant;
}

Accountant::~Accountant() {
  state_->thread = {};
  state_->tick();
}

Result<> Accountant::check(const config::Config& fresh) const {
  const config::Billing& billing = state_->billing;
  if (fresh.billing->currency == billing.currency && fresh.billing->timezone == billing.timezone) {
    return {};
  }
  if (fresh.billing->currency == billing.currency) {
    return fail(Code::kInvalid, "a change to billing.timezone needs a restart");
  }
  return fail(Code::kInvalid,
              "a change to billing.currency needs a restart, and a new \"state\" "
              "if the ledger has costs in {}",
              billing.currency);
}

Spending Accountant::spending() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->spending;
}

}  // namespace rateio::engine
