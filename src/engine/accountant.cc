#include "engine/accountant.h"

#include <pthread.h>

#include <csignal>
#include <random>

#include "base/clock.h"
#include "config/billing.h"
#include "engine/engine.h"
#include "telemetry/billing_metrics.h"
#include "usage/bookkeeper.h"
#include "usage/meter.h"

namespace rateio::engine {
namespace {

// How often memory is sampled and budgets are reviewed. The ledger is written every other time.
constexpr Duration kSampleInterval = std::chrono::milliseconds(250);
// For this long after a request, its tenant shares the cost of the model's weights.
constexpr Duration kRecent = std::chrono::minutes(5);

usage::Moment wall_moment() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

int64_t first_page_id() {
  std::random_device random;
  return std::uniform_int_distribution<int64_t>(0, int64_t{1} << 62)(random);
}

std::vector<usage::Tariff> tariffs_of(const Catalog& catalog, Engine& engine) {
  const std::vector<device::Device>& devices = engine.devices();
  const config::Config& config = catalog.config();
  std::vector<usage::Tariff> tariffs;
  tariffs.reserve(devices.size());
  for (uint32_t id = 0; id < devices.size(); ++id) {
    tariffs.push_back({devices[id].name, config::price_of(config, DeviceId{id}),
                       config.billing->memory_weight, std::ssize(devices[id].lanes),
                       devices[id].budget});
  }
  for (size_t id = 0; id < config.tenants.size(); ++id) {
    const config::Tenant& tenant = config.tenants[id];
    if (!tenant.dedicated || tenant.is_retired) continue;
    for (const DeviceId device : catalog.edition().permits.tenants[id]) {
      tariffs[index_of(device)].owner = tenant.name;
    }
  }
  std::ranges::move(engine.forwarder().tariffs(), std::back_inserter(tariffs));
  return tariffs;
}

bool may_use(const Catalog& catalog, TenantId tenant, DeviceId device) {
  return std::ranges::contains(catalog.edition().permits.tenants[index_of(tenant)], device);
}

// The tenant for whom alone the weights are kept in memory, if there is one, and as which model.
std::optional<std::pair<TenantId, ModelId>> keeper_of(const Catalog& catalog,
                                                      const Occupancy::Weights& weights) {
  std::optional<std::pair<TenantId, ModelId>> found;
  for (const ModelId id : weights.models) {
    const config::Model& model = catalog.model(id);
    if (model.load == config::Model::Load::kOnDemand || catalog.is_dormant(id)) continue;
    for (uint32_t index = 0; index < catalog.config().tenants.size(); ++index) {
      const TenantId tenant{index};
      const config::Tenant& own = catalog.tenant(tenant);
      const bool is_named = model.tenants.empty() || std::ranges::contains(model.tenants, own.name);
      if (own.is_retired || !is_named || !may_use(catalog, tenant, weights.device)) continue;
      if (found && found->first != tenant) return std::nullopt;
      // A part is billed as the model that it belongs to.
      const std::string owner = model.name.substr(0, model.name.find('/'));
      found = {tenant, model.is_part
                           ? catalog.find(tenant, owner, std::to_string(model.version)).value_or(id)
                           : id};
    }
  }
  return found;
}

// What the engine has done since it was last asked. This alone is on the path of requests.
class Tally {
 public:
  struct Key {
    TenantId tenant{};
    ModelId model{};
    std::optional<DeviceId> device;
    std::string_view upstream;

    auto operator<=>(const Key&) const = default;
  };

  void add(const Key& key, const usage::Use& use) {
    const std::scoped_lock lock(mutex_);
    uses_[key] += use;
  }

  std::map<Key, usage::Use> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(uses_, {});
  }

  void add_caller(ModelId callee, ModelId named) {
    const std::scoped_lock lock(mutex_);
    callers_[callee].insert(named);
  }

  // The model itself, and those whose flows have run on it.
  std::set<ModelId> names_for(ModelId model) {
    const std::scoped_lock lock(mutex_);
    std::set<ModelId> names = callers_[model];
    names.insert(model);
    return names;
  }

 private:
  std::mutex mutex_;
  std::map<Key, usage::Use> uses_;
  std::map<ModelId, std::set<ModelId>> callers_;
};

}  // namespace

struct Accountant::State final : Observer {
  State(Engine& observed, usage::Calendar zone, std::unique_ptr<usage::Bookkeeper> keeper)
      : engine(observed),
        billing(*observed.catalog()->config().billing),
        calendar(zone),
        bookkeeper(std::move(keeper)),
        meter(first_page_id(), tariffs_of(*observed.catalog(), observed)),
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

  void on_ending(const Ending& ending) override {
    if (ending.job != nullptr && ending.job->is_shadow) return;
    using enum telemetry::Outcome;
    const telemetry::Outcome outcome = ending.request.outcome;
    usage::Use use;
    if (outcome == kOk) {
      use.requests = 1;
    } else if (std::ranges::contains(std::array{kShed, kQueueFull, kOverQuota, kUnavailable},
                                     outcome)) {
      use.refused = 1;
    } else {
      use.failed = 1;
    }
    tally.add({ending.tenant, ending.model, ending.device, ending.upstream}, use);
  }

  void on_upstream_charge(const UpstreamCharge& charge) override {
    tally.add({charge.tenant, charge.model, std::nullopt, charge.upstream},
              {.input_tokens = static_cast<int64_t>(charge.usage.prompt_tokens),
               .output_tokens = static_cast<int64_t>(charge.usage.completion_tokens),
               .device_time = charge.time});
  }

  void on_charge(const pool::Charge& charge) override {
    tally.add({charge.tenant, charge.model, charge.device}, {.device_time = charge.device_time});
    if (charge.ran != charge.model) tally.add_caller(charge.ran, charge.model);
  }

  void on_tokens(const Job& job, DeviceId device, const telemetry::TokenCount& count) override {
    if (job.is_shadow) return;
    tally.add({job.tenant, job.step.model, device},
              {.input_tokens = static_cast<int64_t>(count.input),
               .output_tokens = static_cast<int64_t>(count.output)});
  }

  usage::Item item_of(const Catalog& names, const Tally::Key& key) const {
    const config::Model& model = names.model(key.model);
    return {names.tenant(key.tenant).name, model.name, model.version,
            key.device ? engine.devices()[index_of(*key.device)].name : std::string(key.upstream)};
  }

  std::vector<usage::Item> users_of(const Catalog& names, const Occupancy::Weights& weights) {
    std::set<usage::Item> users;
    std::set<ModelId> named;
    for (const ModelId model : weights.models) named.merge(tally.names_for(model));
    for (const ModelId model : named) {
      for (const auto& [tenant, when] : last_uses[model]) {
        if (!may_use(names, tenant, weights.device)) continue;
        users.insert(item_of(names, {tenant, model, weights.device}));
      }
    }
    if (!users.empty()) return {users.begin(), users.end()};
    const auto keeper = keeper_of(names, weights);
    if (!keeper) return {};
    return {item_of(names, {keeper->first, keeper->second, weights.device})};
  }

  usage::Holdings holdings_of(const Catalog& names, const Occupancy& occupancy) {
    usage::Holdings holdings;
    for (const Occupancy::Weights& weights : occupancy.weights) {
      usage::SharedWeights shared{weights.bytes, weights.cache, 0, {}, users_of(names, weights)};
      for (const telemetry::CacheUse& cache : occupancy.caches) {
        if (cache.device != weights.device || !std::ranges::contains(weights.models, cache.model)) {
          continue;
        }
        shared.cells += cache.cells;
        for (const auto& [tenant, held] : cache.by_tenant) {
          shared.cells_in_use[item_of(names, {tenant, cache.model, cache.device})] += held.cells;
        }
      }
      shared.add_to(holdings);
    }
    return holdings;
  }

  std::vector<usage::Page> read_meter() {
    const Occupancy occupancy = engine.occupancy();
    const std::map<Tally::Key, usage::Use> taken = tally.take();
    const Time at = now();
    const usage::Meter::WallTime wall = std::chrono::system_clock::now();
    // Taken last, so that it has every id of the other two.
    std::unique_lock lock(mutex);
    const std::shared_ptr<const Catalog> names = catalog;
    lock.unlock();

    usage::Uses used;
    for (const auto& [key, use] : taken) {
      used[item_of(*names, key)] += use;
      // Device time alone may be a shadow's.
      if (key.device && use != usage::Use{.device_time = use.device_time}) {
        last_uses[key.model][key.tenant] = at;
      }
    }
    for (auto& [model, tenants] : last_uses) {
      std::erase_if(tenants, [&](const auto& last) { return at - last.second > kRecent; });
    }
    std::vector<usage::Tariff> tariffs = tariffs_of(*names, engine);
    meter.add_devices(tariffs);
    std::vector<usage::Page> pages = meter.advance(wall, at - std::exchange(metered_until, at),
                                                   used, holdings_of(*names, occupancy));
    meter.set_tariffs(std::move(tariffs));
    return pages;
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
    const std::vector<usage::Page> pages = read_meter();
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
    while (!stop.stop_requested()) {
      std::unique_lock lock(mutex);
      changed.wait_for(lock, stop, kSampleInterval, [&] { return has_reloaded; });
      has_reloaded = false;
      lock.unlock();
      tick();
    }
  }

  Engine& engine;
  // As at the start. Only what a reload cannot change is read from it.
  const config::Billing billing;
  const usage::Calendar calendar;
  // Null where nothing is kept.
  const std::unique_ptr<usage::Bookkeeper> bookkeeper;
  Tally tally;

  // For tick() alone.
  usage::Meter meter;
  telemetry::BillingMetrics metrics;
  Time metered_until = now();
  std::map<ModelId, std::map<TenantId, Time>> last_uses;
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
