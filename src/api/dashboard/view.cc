#include "api/dashboard/view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "api/dashboard/holdings.h"
#include "base/text.h"
#include "base/version.h"
#include "wire/json_text.h"

namespace rateio::api::dashboard {
namespace {

constexpr size_t kMostModels = 250;
constexpr size_t kMostModelsByTenant = 12;
constexpr size_t kMostTenantsOfAModel = 4;
constexpr size_t kMostTenantsOfADevice = 7;
constexpr size_t kMostDelays = 20;
constexpr size_t kMostSpenders = 100;
constexpr size_t kMostRollouts = 20;

// The part of its requests that an SLO is for.
constexpr double kTarget = 0.99;

// Worst first.
enum class Status { kUnavailable, kMissing, kFailing, kMeeting, kNoSlo, kIdle };
constexpr std::array<std::string_view, 6> kStatuses = {"unavailable", "missing", "failing",
                                                       "meeting",     "no_slo",  "idle"};

// Absent for "others".
using Party = std::optional<TenantId>;

using wire::json_text::text;

std::string number(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{:.6g}", *value) : "null";
}

std::string seconds(std::optional<Duration> time) { return number(time.transform(to_seconds)); }

std::string amount(std::optional<Money> money) {
  return money ? fmt::format("{:.6f}", static_cast<double>(money->millionths) / 1e6) : "null";
}

std::string array(const std::vector<std::string>& items) {
  return fmt::format("[{}]", fmt::join(items, ","));
}

// {"total": ..., "rows": [...]}, with the first `most` in the order of `rank`.
template <typename Item>
std::string table(std::vector<Item> items, size_t most, const auto& rank, const auto& encode) {
  std::ranges::sort(items, {}, rank);
  std::vector<std::string> rows;
  for (size_t i = 0; i < std::min(most, items.size()); ++i) rows.push_back(encode(items[i]));
  return fmt::format(R"({{"total":{},"rows":{}}})", items.size(), array(rows));
}

Status status_of(const Figures& figures) {
  const std::optional<double> attainment = figures.attainment();
  if (figures.count == 0) return Status::kIdle;
  if (attainment && *attainment < kTarget) return Status::kMissing;
  if (static_cast<double>(figures.failed) > (1 - kTarget) * static_cast<double>(figures.count)) {
    return Status::kFailing;
  }
  return attainment ? Status::kMeeting : Status::kNoSlo;
}

// Rows that are well keep their places, so that the page is still.
double rank_of(const Figures& figures) {
  return std::min(kTarget, figures.attainment().value_or(1));
}

class View {
 public:
  View(const Scene& scene, Party viewer)
      : scene_(scene), catalog_(*scene.occupancy.catalog), viewer_(viewer) {
    for (uint32_t id = 0; id < catalog_.config().models.size() && !viewer; ++id) {
      const config::Model& model = catalog_.model(ModelId{id});
      if (model.standing == config::Model::Standing::kLive && !model.is_part) list(ModelId{id});
    }
    for (const ModelId id : viewer ? catalog_.versions(*viewer, "") : std::vector<ModelId>()) {
      list(id);
    }
    for (const auto& [topic, sum] : scene.window.totals(viewer)) count(topic, sum);
  }

  std::string encode() const {
    std::vector<std::string> devices;
    for (uint32_t id = 0; id < scene_.devices.size(); ++id) {
      const auto& permits = catalog_.edition().permits.tenants;
      if (viewer_ && !std::ranges::contains(permits[index_of(*viewer_)], DeviceId{id})) continue;
      devices.push_back(device(DeviceId{id}));
    }
    return fmt::format(
        R"({{"version":{},"viewer":{},"span":{},"column":{},"columns":{},"recorded":{},)"
        R"("requests":{{{}}},"devices":{},"models":{},"delays":{},"spend":{},"rollouts":{},)"
        R"("upstreams":{}}})",
        text(version()), party(viewer_), seconds(scene_.window.span()),
        Window::kTick.count() * Window::kTicksInAColumn,
        Window::kHistoryTicks / Window::kTicksInAColumn, scene_.window.columns(), counts(all_),
        array(devices), models(), delays(), spend(), rollouts(), upstreams());
  }

 private:
  // One version of a model, whatever its entries.
  struct Row {
    const config::Model* model = nullptr;
    bool is_of_tokens = false;
    bool is_unavailable = false;
    Figures all;
    std::map<TenantId, Figures> by_tenant;

    Status status() const { return is_unavailable ? Status::kUnavailable : status_of(all); }
  };

  Row& row_of(ModelId id, bool is_of_tokens) {
    const config::Model& model = catalog_.model(id);
    return rows_.try_emplace({model.name, model.version, is_of_tokens}, &model, is_of_tokens)
        .first->second;
  }

  void list(ModelId id) {
    if (!catalog_.is_dormant(id)) row_of(id, false).is_unavailable |= !!catalog_.failure(id);
  }

  void count(const Topic& topic, int64_t sum) {
    if (topic.fact == Fact::kWaited) {
      waits_[{topic.tenant, seen_as(TenantId{topic.subject})}] += Duration(sum);
      return;
    }
    Row& row = row_of(ModelId{topic.subject}, topic.fact == Fact::kNextToken);
    row.all.add(topic, sum);
    row.by_tenant[topic.tenant].add(topic, sum);
    if (row.is_of_tokens) return;
    // These need no latencies.
    const Topic plain{.fact = topic.fact, .verdict = topic.verdict};
    all_.add(plain, sum);
    tenants_[topic.tenant].add(plain, sum);
  }

  Party seen_as(TenantId id) const { return !viewer_ || id == viewer_ ? Party(id) : std::nullopt; }

  // A tenant's id would tell it how many others there are.
  std::string party(Party id) const {
    if (!id) return "null";
    return fmt::format(R"({{"name":{},"colour":{}}})", text(catalog_.tenant(*id).name),
                       viewer_ ? 0 : index_of(*id));
  }

  std::string counts(const Figures& figures) const {
    const double span = to_seconds(scene_.window.span());
    return fmt::format(R"("count":{},"rate":{},"refused":{},"failed":{},"attainment":{})",
                       figures.count,
                       number(span > 0 ? static_cast<double>(figures.count) / span : 0),
                       figures.refused, figures.failed, number(figures.attainment()));
  }

  std::string fields(const Figures& figures, Status status, bool has_causes) const {
    const auto cause = static_cast<telemetry::Cause>(
        std::ranges::max_element(figures.missed_by_cause) - figures.missed_by_cause.begin());
    return fmt::format(
        R"("status":"{}",{},"cause":{},"p50":{},"p95":{},"p99":{})", kStatuses.at(index_of(status)),
        counts(figures),
        has_causes && figures.missed > 0 ? text(telemetry::to_string(cause)) : "null",
        seconds(figures.quantile(0.5)), seconds(figures.quantile(0.95)),
        seconds(figures.quantile(0.99)));
  }

  std::string model(const Row& row, size_t most_tenants) const {
    const config::Model& own = *row.model;
    std::string_view measure = own.language ? "first_token" : "answer";
    std::optional<Duration> slo = own.slo;
    if (row.is_of_tokens) {
      measure = "next_token";
      slo = own.language ? own.language->next_token : std::nullopt;
    }
    std::vector<std::pair<double, TenantId>> tenants;
    tenants.reserve(row.by_tenant.size());
    for (const auto& [id, figures] : row.by_tenant) tenants.emplace_back(rank_of(figures), id);
    const auto encode = [&](const std::pair<double, TenantId>& ranked) {
      const Figures& figures = row.by_tenant.at(ranked.second);
      return fmt::format(R"({{"tenant":{},{}}})", party(ranked.second),
                         fields(figures, status_of(figures), !row.is_of_tokens));
    };
    return fmt::format(R"({{"name":{},"version":{},"measure":"{}","slo":{},{},"tenants":{}}})",
                       text(own.name), own.version, measure, seconds(slo),
                       fields(row.all, row.status(), !row.is_of_tokens),
                       table(std::move(tenants), most_tenants, std::identity(), encode));
  }

  std::string models() const {
    std::vector<const Row*> rows;
    rows.reserve(rows_.size());
    for (const auto& [key, row] : rows_) rows.push_back(&row);
    const auto rank = [](const Row* row) {
      return std::tuple(row->status(), rank_of(row->all), std::string_view(row->model->name),
                        row->model->version, row->is_of_tokens);
    };
    size_t place = 0;
    return table(std::move(rows), kMostModels, rank, [&](const Row* row) {
      return model(*row, place++ < kMostModelsByTenant ? kMostTenantsOfAModel : 0);
    });
  }

  // Those with the most time and memory keep their names.
  std::string holders(const std::map<TenantId, Holder>& all, Bytes limit) const {
    std::vector<std::pair<double, TenantId>> ranked;
    for (const auto& [id, holder] : all) {
      const std::vector<double>& columns = holder.time.columns;
      const double past = std::reduce(columns.begin(), columns.end()) /
                          static_cast<double>(std::max<size_t>(1, columns.size()));
      const double memory =
          static_cast<double>(holder.memory) / static_cast<double>(limit.count + 1);
      ranked.emplace_back(past + holder.time.present + memory, id);
    }
    std::ranges::sort(ranked, std::greater());
    std::map<Party, Holder> shown;
    for (size_t i = 0; i < ranked.size(); ++i) {
      const TenantId id = ranked[i].second;
      shown[viewer_ || i < kMostTenantsOfADevice ? seen_as(id) : std::nullopt].add(all.at(id));
    }
    std::vector<std::string> rows;
    for (const auto& [id, holder] : shown) {
      std::vector<int64_t> thousandths;
      thousandths.reserve(holder.time.columns.size());
      for (const double part : holder.time.columns) thousandths.push_back(std::lround(part * 1000));
      rows.push_back(fmt::format(R"({{"tenant":{},"time":{},"memory":{},"history":[{}]}})",
                                 party(id), number(holder.time.present), holder.memory,
                                 fmt::join(thousandths, ",")));
    }
    if (shown.contains(std::nullopt)) std::ranges::rotate(rows, rows.begin() + 1);
    return array(rows);
  }

  std::string device(DeviceId id) const {
    const Holdings all = holdings_of(scene_.window, scene_.occupancy, id);
    const device::Device& own = scene_.devices[index_of(id)];
    const engine::Occupancy::Device& memory = scene_.occupancy.devices[index_of(id)];
    return fmt::format(
        R"({{"name":{},"description":{},"is_lost":{},"holders":{},)"
        R"("memory":{{"limit":{},"shared":{},"unclaimed":{},"working":{},"other_processes":{}}}}})",
        text(own.name), text(own.description), memory.is_lost, holders(all.holders, memory.limit),
        memory.limit.count, all.shared, all.unclaimed, (memory.working + memory.loading).count,
        memory.others.count);
  }

  // A lower class is meant to wait, so tenants with an SLO come first, and among them those whom
  // neighbours have made miss it.
  std::string delays() const {
    struct Delay {
      TenantId tenant{};
      Party holder;
      Duration time{};
      std::optional<Duration> each;
      int64_t misses = 0;
      bool has_slo = false;
    };
    std::vector<Delay> found;
    for (const auto& [pair, time] : waits_) {
      Delay& delay = found.emplace_back(pair.first, pair.second, time);
      const auto figures = tenants_.find(pair.first);
      if (figures == tenants_.end()) continue;
      const Figures& own = figures->second;
      if (own.answered > 0) delay.each = time / own.answered;
      delay.misses = own.missed_by_cause[index_of(telemetry::Cause::kNeighbour)];
      delay.has_slo = own.attainment().has_value();
    }
    const auto rank = [](const Delay& delay) {
      return std::tuple(delay.misses == 0, !delay.has_slo, -delay.each.value_or(delay.time));
    };
    return table(std::move(found), kMostDelays, rank, [&](const Delay& delay) {
      return fmt::format(
          R"({{"tenant":{},"holder":{},"seconds":{},"each":{},"has_slo":{},"misses":{}}})",
          party(delay.tenant), party(delay.holder), seconds(delay.time), seconds(delay.each),
          delay.has_slo, delay.misses);
    });
  }

  std::string spend() const {
    using Spender = engine::Spending::Tenant;
    const engine::Spending& spending = scene_.spending;
    std::map<std::string_view, TenantId> ids;
    for (uint32_t id = 0; id < catalog_.config().tenants.size(); ++id) {
      ids[catalog_.tenant(TenantId{id}).name] = TenantId{id};
    }
    Money cost;
    std::vector<const Spender*> spenders;
    for (const Spender& spender : spending.tenants) {
      if (viewer_ && spender.name != catalog_.tenant(*viewer_).name) continue;
      spenders.push_back(&spender);
      cost = cost + spender.cost;
    }
    const auto rank = [](const Spender* own) {
      const bool is_near = own->budget && own->cost.millionths >= own->budget->millionths / 10 * 8;
      return std::tuple(!own->is_refused, !is_near, -own->cost.millionths,
                        std::string_view(own->name));
    };
    const auto encode = [&](const Spender* own) {
      // The ledger remembers tenants that the config does not.
      const auto id = ids.find(own->name);
      const std::string gone = fmt::format(R"({{"name":{},"colour":null}})", text(own->name));
      return fmt::format(
          R"({{"tenant":{},"cost":{},"budget":{},"is_refused":{},"requests":{},"tokens":{}}})",
          id == ids.end() ? gone : party(id->second), amount(own->cost), amount(own->budget),
          own->is_refused, own->requests, own->tokens);
    };
    // The reason may name the server's folders.
    const std::string trouble = viewer_ ? "the ledger cannot be written" : spending.trouble;
    return fmt::format(
        R"({{"currency":{},"month":{},"is_priced":{},"trouble":{},"cost":{},"idle":{},)"
        R"("has_estimates":{},"tenants":{}}})",
        text(spending.currency), text(spending.month), spending.is_priced,
        spending.trouble.empty() ? "null" : text(trouble), amount(cost),
        viewer_ ? "null" : amount(spending.idle), !scene_.upstreams.empty(),
        table(std::move(spenders), kMostSpenders, rank, encode));
  }

  // No tenant is told their addresses.
  std::string upstreams() const {
    using Server = telemetry::UpstreamMetrics::Server;
    constexpr size_t kMostServers = 12;
    const auto rank = [](const Server& own) {
      return std::tie(own.is_up, own.upstream, own.address);
    };
    return table(viewer_ ? std::vector<Server>() : scene_.upstreams, kMostServers, rank,
                 [](const Server& own) {
                   return fmt::format(
                       R"({{"name":{},"address":{},"is_up":{},"limit":{},"in_flight":{}}})",
                       text(own.upstream), text(own.address), own.is_up, own.limit, own.in_flight);
                 });
  }

  // A rollout's counts are of all tenants, and its reason may quote them.
  std::string rollouts() const {
    using Rollout = engine::RolloutStatus;
    std::vector<const Rollout*> seen;
    for (const Rollout& own : scene_.rollouts) {
      if (!viewer_ || !catalog_.versions(*viewer_, own.model).empty()) seen.push_back(&own);
    }
    const auto rank = [](const Rollout* own) {
      return std::tuple(own->state == "promoted", own->state != "rolled_back",
                        own->state != "waiting", std::string_view(own->model));
    };
    const auto side = [&](const Rollout::Version& own) {
      if (viewer_) return fmt::format(R"({{"version":{}}})", own.version);
      return fmt::format(R"({{"version":{},"requests":{},"errors":{},"p50":{},"p95":{}}})",
                         own.version, own.requests, own.errors, seconds(own.p50), seconds(own.p95));
    };
    return table(std::move(seen), kMostRollouts, rank, [&](const Rollout* own) {
      return fmt::format(
          R"({{"model":{},"state":{},"step":{},"steps":{},"part":{},"stable":{},"canary":{},)"
          R"("reason":{}}})",
          text(own->model), text(own->state), own->step, own->steps, number(own->part),
          side(own->stable), side(own->canary), viewer_ ? "null" : text(own->reason));
    });
  }

  const Scene& scene_;
  const engine::Catalog& catalog_;
  Party viewer_;
  // All of these hold only what the viewer may see.
  std::map<std::tuple<std::string_view, int64_t, bool>, Row> rows_;
  std::map<std::pair<TenantId, Party>, Duration> waits_;
  std::map<TenantId, Figures> tenants_;
  Figures all_;
};

}  // namespace

std::string encode_view(const Scene& scene, std::optional<TenantId> viewer) {
  return View(scene, viewer).encode();
}

}  // namespace rateio::api::dashboard
