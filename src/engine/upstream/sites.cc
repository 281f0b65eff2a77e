// Which servers there are.
#include "engine/upstream/sites.h"

#include <pthread.h>

#include <thread>

#include "base/clock.h"
#include "base/log.h"
#include "engine/settings.h"
#include "net/dialer/peers.h"

namespace rateio::engine::upstream {
namespace {

using pool::gateway::Health;

// The first is for a name whose addresses come and go, or whose server is down.
constexpr Duration kFrequentLookups = std::chrono::seconds(2);
constexpr Duration kRareLookups = std::chrono::seconds(30);
constexpr size_t kMostAddresses = 256;
constexpr uint32_t kUsualMaxConcurrency = 1024;

}  // namespace

net::ClientHeaders credentials(const config::Upstream& upstream, std::string_view tenant) {
  net::ClientHeaders headers;
  if (!upstream.key.empty()) headers.emplace_back("authorization", "Bearer " + upstream.key);
  if (upstream.names_tenants) headers.emplace_back("rateio-tenant", tenant);
  return headers;
}

SiteId Sites::site_named(const std::string& name) {
  const auto index = std::ranges::find(sites_, name, &Site::name) - sites_.begin();
  if (index == std::ssize(sites_)) {
    sites_.push_back({name, std::string(usage::kUpstreamDevice) + name});
  }
  return SiteId{static_cast<uint32_t>(index)};
}

// Also finds each site's models and settings.
pool::gateway::Terms Sites::terms() {
  const config::Config& config = catalog_->config();
  pool::gateway::Terms terms{.tenants = settings_of(*catalog_, {}).tenants,
                             .floor = config.floor,
                             .max_queued = config.limits.queued_size};
  // It was checked as the config was read.
  const auto live = config::gather_sites(config).value_or(std::map<std::string, config::Site>());
  for (Site& site : sites_) site.models.clear();
  for (const config::Model& model : config.models) {
    const ModelId id{static_cast<uint32_t>(terms.models.size())};
    terms.models.push_back({{},
                            model.slo,
                            model.overload == config::Model::Overload::kShed,
                            model.max_queue,
                            model.highest_class});
    if (!model.upstream) continue;
    for (const config::Site& own : model.upstream->sites) {
      const SiteId place = terms.models.back().sites.emplace_back(site_named(own.name()));
      Site& site = sites_[index_of(place)];
      if (model.standing != config::Model::Standing::kRetired) site.models.push_back(id);
      const auto found = live.find(site.name);
      if (found == live.end() && !site.servers.empty()) continue;
      const config::Site& settings = found != live.end() ? found->second : own;
      if (settings.tls != site.settings.tls || settings.authorities != site.settings.authorities) {
        site.tls = settings.tls ? net::make_client_tls(settings.authorities).value() : nullptr;
      }
      site.settings = settings;
    }
  }
  for (const Site& site : sites_) {
    const config::Site& own = site.settings;
    terms.sites.push_back(
        {own.concurrency.value_or(own.max_concurrency.value_or(kUsualMaxConcurrency)),
         own.concurrency.has_value(), std::ranges::all_of(site.models, [&](ModelId id) {
           return upstream_of(id).protocol == config::Upstream::Protocol::kRateio;
         })});
  }
  return terms;
}

void Sites::follow(std::shared_ptr<const Catalog> catalog) {
  catalog_ = std::move(catalog);
  gateway_.configure(terms());
  for (uint32_t id = 0; id < sites_.size(); ++id) {
    Site& site = sites_[id];
    if (site.servers.empty()) add_server(SiteId{id}, "");
    if (site.next_lookup != kNever) site.next_lookup = {};
  }
  for (auto& [id, server] : servers_) {
    plan_checks(server);
    // Nothing will check on a retired model, so its requests must not wait for that.
    for (uint32_t index = 0; index < catalog_->config().models.size(); ++index) {
      const ModelId model{index};
      const config::Model& own = catalog_->model(model);
      if (!own.upstream || std::ranges::contains(sites_[index_of(server.site)].models, model))
        continue;
      if (gateway_.health(id, model) == Health::kUnknown) {
        gateway_.set_health(id, model, Health::kDown);
      }
    }
  }
  has_news_ = true;
  tick();
}

ServerId Sites::add_server(SiteId id, const std::string& address) {
  const ServerId made{next_server_++};
  sites_[index_of(id)].servers[address] = made;
  Server& server = servers_[made] = {id, address};
  gateway_.add_server(made, id);
  for (uint32_t index = 0; index < catalog_->config().models.size(); ++index) {
    const config::Model& model = catalog_->model(ModelId{index});
    if (model.upstream && model.standing == config::Model::Standing::kRetired) {
      gateway_.set_health(made, ModelId{index}, Health::kDown);
    }
  }
  plan_checks(server);
  has_news_ = true;
  return made;
}

void Sites::remove_server(ServerId id) {
  Server& server = servers_.at(id);
  Site& site = sites_[index_of(server.site)];
  if (!server.address.empty()) log::info("upstream {} no longer has {}", site.name, server.address);
  drop_checks(server);
  site.servers.erase(server.address);
  servers_.erase(id);
  gateway_.remove_server(id);
  has_news_ = true;
}

// On a thread of its own, which nobody waits for: DNS may take a long time, and cannot be stopped.
void Sites::look_up(SiteId id) {
  Site& site = sites_[index_of(id)];
  const net::Url url{.address = site.settings.address};
  site.next_lookup = kNever;
  try {
    std::thread([id, url, mailbox = mailbox_] {
      pthread_setname_np(pthread_self(), "lookup");
      mailbox->post(Resolved{id, net::resolve_peers(url)});
    }).detach();
  } catch (const std::system_error& error) {
    mailbox_->post(Resolved{id, fail(Code::kUnavailable, "{}", error.what())});
  }
}

void Sites::on(Resolved resolved) {
  Site& site = sites_[index_of(resolved.site)];
  const bool is_each = site.settings.each_address.value_or(false);
  site.next_lookup = now() + (is_each || !resolved.peers ? kFrequentLookups : kRareLookups);
  if (!resolved.peers) {
    // The addresses that it had stand, since their servers may well outlive a failure of DNS.
    const ServerId first = site.servers.begin()->second;
    if (destination(first)->peers.empty()) note_unreachable(first, resolved.peers.error().message);
    return;
  }
  // A replica with an address of each family is one server.
  const bool has_ipv4 = std::ranges::any_of(
      *resolved.peers, [](const net::Peer& peer) { return peer.address.ss_family == AF_INET; });
  std::map<std::string, std::vector<net::Peer>> found;
  for (net::Peer& peer : *resolved.peers) {
    if (is_each && has_ipv4 && peer.address.ss_family != AF_INET) continue;
    peer.url = {
        .tls = site.settings.tls, .address = site.settings.address, .prefix = site.settings.prefix};
    peer.tls = site.tls;
    found[is_each ? net::ip_of(peer) : ""].push_back(std::move(peer));
  }
  // The same ones each time, in whatever order they came.
  while (found.size() > kMostAddresses) found.erase(std::prev(found.end()));
  for (const auto& [address, id] : auto(site.servers)) {
    if (!found.contains(address)) remove_server(id);
  }
  for (auto& [address, peers] : found) {
    const auto known = site.servers.find(address);
    const ServerId id =
        known != site.servers.end() ? known->second : add_server(resolved.site, address);
    Server& server = servers_.at(id);
    // Connections that were made on other terms are left to expire.
    if (!server.destination->peers.empty() && server.destination->peers.front().tls != site.tls) {
      server.destination = std::make_shared<net::Destination>();
    }
    server.destination->peers = std::move(peers);
    start_checks(id, server);
  }
}

void Sites::tick() {
  const Time time = now();
  for (uint32_t id = 0; id < sites_.size(); ++id) {
    if (!sites_[id].models.empty() && sites_[id].next_lookup <= time) look_up(SiteId{id});
  }
  for (auto& [id, server] : servers_) start_checks(id, server);
  publish_failures();
}

void Sites::note_heard(ServerId id) {
  if (const auto found = servers_.find(id); found != servers_.end()) found->second.heard = now();
}

void Sites::note_unreachable(ServerId id, std::string_view why) {
  const auto found = servers_.find(id);
  if (found == servers_.end()) return;
  Site& site = sites_[index_of(found->second.site)];
  set_health(id, site.models, Health::kDown);
  log_state(id, why);
  if (site.next_lookup != kNever) {
    site.next_lookup = std::min(site.next_lookup, now() + kFrequentLookups);
  }
}

void Sites::publish_failures() const {
  for (const Site& site : sites_) {
    for (const ModelId id : site.models) {
      const bool is_down = gateway_.health(id) == Health::kDown;
      if (is_down == catalog_->failure(id).has_value()) continue;
      catalog_->set_failure(
          id, is_down ? std::optional("no upstream server is ready for it") : std::nullopt);
    }
  }
}

std::vector<usage::Tariff> Sites::tariffs() const {
  std::vector<usage::Tariff> tariffs;
  tariffs.reserve(sites_.size());
  for (const Site& site : sites_) {
    const int64_t count = std::ssize(site.servers);
    const Money each =
        site.models.empty() ? Money{} : site.settings.price_per_hour.value_or(Money{});
    tariffs.push_back({site.device_name, Money{each.millionths * count}, 0, count});
  }
  return tariffs;
}

uint32_t Sites::count_servers(const config::Tenant& tenant) const {
  size_t count = 0;
  for (const Site& site : sites_) {
    const bool is_used = std::ranges::any_of(site.models, [&](ModelId id) {
      const std::vector<std::string>& users = catalog_->model(id).tenants;
      return users.empty() || std::ranges::contains(users, tenant.name);
    });
    if (is_used) count += site.servers.size();
  }
  return static_cast<uint32_t>(count);
}

std::vector<telemetry::UpstreamMetrics::Server> Sites::readings() const {
  std::vector<telemetry::UpstreamMetrics::Server> all;
  for (const auto& [id, server] : servers_) {
    if (sites_[index_of(server.site)].models.empty()) continue;
    const pool::gateway::Limit& limit = gateway_.limit(id);
    all.push_back({name(server.site), server.address, is_up(id), limit.value(), limit.in_flight()});
  }
  return all;
}

}  // namespace rateio::engine::upstream
