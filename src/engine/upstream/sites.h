#pragma once

#include <deque>

#include "config/upstream.h"
#include "engine/upstream/mailbox.h"
#include "telemetry/upstream_metrics.h"
#include "usage/page.h"

namespace rateio::engine::upstream {

using pool::gateway::ServerId;
using pool::gateway::SiteId;

// Where another Rateio says which models it can serve and which it has in memory.
inline constexpr std::string_view kResidencyPath = "/v2/residency";

// The headers that say who asks. `tenant` is sent only if the config says so.
net::ClientHeaders credentials(const config::Upstream& upstream, std::string_view tenant);

// Finds the servers behind the config's URLs, checks on them, and tells the gateway and the
// catalog. The forwarder's thread owns it.
class Sites {
 public:
  Sites(pool::gateway::Gateway& gateway, net::Dialer& dialer, std::shared_ptr<Mailbox> mailbox)
      : gateway_(gateway), dialer_(dialer), mailbox_(std::move(mailbox)) {}

  void follow(std::shared_ptr<const Catalog> catalog);
  void on(Resolved resolved);
  // Returns false where the call is not one of its own.
  bool on(const net::Dialer::Progress& progress);
  // Starts the checks and look-ups that are due.
  void tick();

  void note_heard(ServerId id);
  void note_unreachable(ServerId id, std::string_view why);

  // These two hold for a server that the gateway may choose.
  const std::shared_ptr<net::Destination>& destination(ServerId id) const {
    return servers_.at(id).destination;
  }
  SiteId site_of(ServerId id) const { return servers_.at(id).site; }
  // As in the ledger. It stays where it is for as long as this does.
  const std::string& device_name(SiteId id) const { return sites_[index_of(id)].device_name; }
  const std::string& name(SiteId id) const { return sites_[index_of(id)].name; }

  // Whether servers or prices have changed since this was last asked.
  bool take_news() { return std::exchange(has_news_, false); }
  std::vector<usage::Tariff> tariffs() const;
  // The servers of the models that the tenant may use.
  uint32_t count_servers(const config::Tenant& tenant) const;
  std::vector<telemetry::UpstreamMetrics::Server> readings() const;

 private:
  struct Site {
    std::string name;
    std::string device_name;
    config::Site settings;
    std::shared_ptr<ssl_ctx_st> tls;
    // Those that are served, or about to be. With none the site is retired.
    std::vector<ModelId> models;
    // Never empty. By IP address, or the one for all addresses by "".
    std::map<std::string, ServerId> servers;
    // kNever while a look-up is under way.
    Time next_lookup;
  };

  // One call that tells of some models' health.
  struct Check {
    std::string path;
    net::ClientHeaders headers;
    std::vector<ModelId> models;
    // kNever while it is under way.
    Time due;
    Time sent;
    uint32_t unanswered = 0;
  };

  struct Server {
    SiteId site{};
    std::string address;
    std::shared_ptr<net::Destination> destination = std::make_shared<net::Destination>();
    // Until it has shown that it is no Rateio, and again once it has been away.
    bool may_be_rateio = true;
    std::map<net::CallId, Check> checks;
    uint32_t under_way = 0;
    Time heard;
    // What the log said last.
    std::optional<bool> was_up;
  };

  struct Asked {
    ServerId server{};
    int status = 0;
    std::string body;
  };

  // sites.cc
  SiteId site_named(const std::string& name);
  pool::gateway::Terms terms();
  ServerId add_server(SiteId id, const std::string& address);
  void remove_server(ServerId id);
  void look_up(SiteId id);
  void publish_failures() const;
  const config::Upstream& upstream_of(ModelId id) const { return *catalog_->model(id).upstream; }

  // checks.cc
  void plan_checks(Server& server);
  void drop_checks(Server& server);
  void start_checks(ServerId id, Server& server);
  void judge(Server& server, Check& check, const Asked& asked);
  bool read_residency(const Check& check, const Asked& asked);
  void set_health(ServerId id, std::span<const ModelId> models, pool::gateway::Health health);
  bool is_up(ServerId id) const;
  void log_state(ServerId id, std::string_view why);

  pool::gateway::Gateway& gateway_;
  net::Dialer& dialer_;
  const std::shared_ptr<Mailbox> mailbox_;
  std::shared_ptr<const Catalog> catalog_;
  std::deque<Site> sites_;
  std::map<ServerId, Server> servers_;
  std::map<net::CallId, Asked> asked_;
  uint32_t next_server_ = 0;
  // Apart from the ids of requests.
  net::CallId next_check_ = uint64_t{1} << 63;
  bool has_news_ = false;
};

}  // namespace rateio::engine::upstream
