// Whether each server is there, and which of its models it can serve and has in memory.
#include <fmt/format.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/entries.h"
#include "engine/upstream/sites.h"
#include "wire/json.h"

namespace rateio::engine::upstream {
namespace {

using pool::gateway::Health;
using End = net::Dialer::End;

constexpr size_t kLongestCheckReply = size_t{8} << 20;
constexpr uint32_t kMostUnanswered = 2;
constexpr uint32_t kMostChecksAtOnce = 4;

}  // namespace

void Sites::drop_checks(Server& server) {
  server.under_way = 0;
  for (const auto& [call, check] : std::exchange(server.checks, {})) {
    dialer_.cancel(call);
    asked_.erase(call);
  }
}

void Sites::plan_checks(Server& server) {
  drop_checks(server);
  std::map<std::pair<std::string, net::ClientHeaders>, std::vector<ModelId>> alike;
  for (const ModelId id : sites_[index_of(server.site)].models) {
    const config::Upstream& upstream = upstream_of(id);
    std::string path = upstream.takes_tensors() ? upstream.kserve_root() + "/ready"
                                                : upstream.openai_root + "/models";
    if (server.may_be_rateio) path = kResidencyPath;
    const TenantId user = first_user(catalog_->config(), catalog_->model(id));
    alike[{path, credentials(upstream, catalog_->tenant(user).name)}].push_back(id);
  }
  for (auto& [call, models] : alike) {
    server.checks[next_check_++] = {call.first, call.second, std::move(models)};
  }
}

void Sites::start_checks(ServerId id, Server& server) {
  if (server.destination->peers.empty()) return;
  const Time time = now();
  while (server.under_way < kMostChecksAtOnce && !server.checks.empty()) {
    auto& [call, check] = *std::ranges::min_element(server.checks, {},
                                                    [](const auto& own) { return own.second.due; });
    if (check.due > time) return;
    ++server.under_way;
    check.due = kNever;
    check.sent = time;
    asked_[call] = {id};
    const Duration patience = upstream_of(check.models.front()).connect_timeout;
    dialer_.send(call, {server.destination, check.path, check.headers, {}, patience, patience});
  }
}

bool Sites::on(const net::Dialer::Progress& progress) {
  const auto found = asked_.find(progress.call);
  if (found == asked_.end()) return false;
  if (progress.head) found->second.status = progress.head->status;
  found->second.body += progress.body;
  if (progress.end == End::kNotYet && found->second.body.size() <= kLongestCheckReply) return true;
  dialer_.cancel(progress.call);
  const Asked asked = std::move(asked_.extract(found).mapped());
  Server& server = servers_.at(asked.server);
  Check& check = server.checks.at(progress.call);
  --server.under_way;
  check.due = now() + upstream_of(check.models.front()).health_interval;
  if (asked.status != 0) {
    check.unanswered = 0;
    judge(server, check, asked);
  } else if (progress.end == End::kUnreachable) {
    note_unreachable(asked.server, progress.why);
    if (!std::exchange(server.may_be_rateio, true)) plan_checks(server);
  } else if (server.heard < check.sent && ++check.unanswered < kMostUnanswered) {
    check.due = {};
  } else if (server.heard < check.sent) {
    set_health(asked.server, check.models, Health::kSilent);
    log_state(asked.server, "it takes connections, but does not answer a check");
  }
  start_checks(asked.server, server);
  return true;
}

// It may plan the server's checks anew.
void Sites::judge(Server& server, Check& check, const Asked& asked) {
  const bool refuses_key = asked.status == 401 || asked.status == 403;
  if (server.may_be_rateio && read_residency(check, asked)) {
    log_state(asked.server, "it is not ready for any of its models");
    return;
  }
  // A Rateio that is yet to be told of a key or a tenant says the same to every check.
  if (server.may_be_rateio &&
      upstream_of(check.models.front()).protocol != config::Upstream::Protocol::kRateio) {
    server.may_be_rateio = false;
    plan_checks(server);
    return;
  }
  // Not every server with OpenAI's API lists its models, and a key may not be allowed to.
  const bool is_ready = upstream_of(check.models.front()).takes_tensors()
                            ? asked.status == 200 && !server.may_be_rateio
                            : asked.status < 500 && asked.status != 401;
  set_health(asked.server, check.models, is_ready ? Health::kResident : Health::kDown);
  log_state(asked.server, fmt::format("GET {} has the status {}{}", check.path, asked.status,
                                      refuses_key ? "; check upstream.key" : ""));
}

bool Sites::read_residency(const Check& check, const Asked& asked) {
  const Result<wire::Json> json = wire::parse_json(asked.body);
  const wire::Json* listed = asked.status == 200 && json ? json->find("residency") : nullptr;
  if (listed == nullptr || listed->as<wire::Json::Object>() == nullptr) return false;
  std::map<std::string_view, Health> states;
  for (const auto& [name, state] : *listed->as<wire::Json::Object>()) {
    if (state == wire::Json{"resident"}) states[name] = Health::kResident;
    if (state == wire::Json{"cold"}) states[name] = Health::kCold;
  }
  for (const ModelId id : check.models) {
    const config::Upstream& upstream = upstream_of(id);
    const auto found =
        states.find(upstream.model + (upstream.version.empty() ? "" : "/" + upstream.version));
    gateway_.set_health(asked.server, id, found != states.end() ? found->second : Health::kDown);
  }
  return true;
}

void Sites::set_health(ServerId id, std::span<const ModelId> models, Health health) {
  for (const ModelId model : models) gateway_.set_health(id, model, health);
}

bool Sites::is_up(ServerId id) const {
  return std::ranges::any_of(sites_[index_of(site_of(id))].models, [&](ModelId model) {
    return gateway_.health(id, model) >= Health::kCold;
  });
}

// `why` counts only if it is down.
void Sites::log_state(ServerId id, std::string_view why) {
  Server& server = servers_.at(id);
  const bool is_well = is_up(id);
  const auto is_unknown = [&](ModelId model) {
    return gateway_.health(id, model) == Health::kUnknown;
  };
  if (!is_well && std::ranges::any_of(sites_[index_of(server.site)].models, is_unknown)) return;
  if (std::exchange(server.was_up, is_well) == is_well) return;
  const std::string label =
      name(server.site) + (server.address.empty() ? "" : " at " + server.address);
  if (is_well) {
    log::info("upstream {} is up", label);
  } else {
    log::warning("upstream {} is down: {}", label, why);
  }
}

}  // namespace rateio::engine::upstream
