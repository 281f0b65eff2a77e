// The life of a request to an upstream model, and the rules for refusing one.
#include "pool/gateway/gateway.h"

#include <numeric>

#include "pool/served_class.h"

namespace rateio::pool::gateway {
namespace {

// So that a long stream counts against its tenant's turn, quota and budget while it runs.
constexpr Duration kBillingInterval = std::chrono::milliseconds(250);

// A request whose client has gone keeps its place for this many times the usual latency.
constexpr double kLingerFactor = 10;
constexpr Duration kShortestLinger = std::chrono::seconds(1);

// Sizes say only so much about time.
constexpr double kMostWeight = 32;
constexpr uint32_t kSizesRemembered = 256;

Duration in_seconds(double seconds) { return scaled(std::chrono::seconds(1), seconds); }

}  // namespace

void Gateway::configure(Terms terms) {
  terms_ = std::move(terms);
  models_.resize(terms_.models.size());
  waiting_.resize(terms_.tenants.size());
  std::vector<size_t> groups(terms_.sites.size());
  std::ranges::iota(groups, 0);
  for (const Terms::Model& model : terms_.models) {
    for (const SiteId site : model.sites) {
      std::ranges::replace(groups, auto(groups[index_of(site)]),
                           auto(groups[index_of(model.sites.front())]));
    }
  }
  std::vector<double> shares;
  shares.reserve(terms_.tenants.size());
  for (const TenantSettings& tenant : terms_.tenants) shares.push_back(tenant.share);
  queues_.assign(groups.size(), FairQueue(shares, terms_.floor));
  for (size_t id = 0; id < models_.size(); ++id) {
    const std::vector<SiteId>& sites = terms_.models[id].sites;
    if (!sites.empty()) models_[id].queue = groups[index_of(sites.front())];
  }
  for (const auto& [id, request] : requests_) {
    if (!request.visit) queue_of(request).add(request.entry);
  }
  group_servers();
}

void Gateway::group_servers() {
  std::vector<std::vector<ServerId>> by_site(terms_.sites.size());
  for (auto& [id, server] : servers_) {
    const Terms::Site& site = terms_.sites[index_of(server.site)];
    server.limit.configure(site.most, site.is_fixed);
    if (!server.is_removed) by_site[index_of(server.site)].push_back(id);
  }
  for (size_t id = 0; id < models_.size(); ++id) {
    std::vector<ServerId>& servers = models_[id].servers;
    servers.clear();
    for (const SiteId site : terms_.models[id].sites) {
      std::ranges::copy(by_site[index_of(site)], std::back_inserter(servers));
    }
  }
  must_review_ = true;
}

void Gateway::add_server(ServerId id, SiteId site) {
  servers_[id].site = site;
  group_servers();
}

void Gateway::remove_server(ServerId id) {
  servers_.at(id).is_removed = true;
  group_servers();
}

void Gateway::set_health(ServerId id, ModelId model, Health health) {
  Server& server = servers_.at(id);
  // It is being loaded for those.
  if (health == Health::kCold && server.by_model.contains(model)) health = Health::kResident;
  if (this->health(id, model) != health) must_review_ = true;
  server.health[model] = health;
}

Health Gateway::health(ServerId id, ModelId model) const {
  const std::map<ModelId, Health>& known = servers_.at(id).health;
  const auto found = known.find(model);
  return found == known.end() ? Health::kUnknown : found->second;
}

Health Gateway::health(ModelId model) const {
  Health best = Health::kDown;
  for (const ServerId id : models_[index_of(model)].servers) {
    best = std::max(best, health(id, model));
  }
  return best;
}

void Gateway::arrive(const Arrival& arrival, Time now) {
  now_ = now;
  Model& model = models_[index_of(arrival.model)];
  const Class work_class =
      served_class(arrival.asked_class, terms_.tenants[index_of(arrival.tenant)],
                   terms_.models[index_of(arrival.model)]);
  Request request{arrival,
                  {arrival.priority, arrival.request, arrival.tenant, work_class, arrival.model}};
  Mean size = model.size.at(arrival.uses_tokens ? 1 : 0);
  size.add(arrival.size, kSizesRemembered);
  request.weight = arrival.is_inquiry
                       ? 1 / kMostWeight
                       : std::clamp(arrival.size / size.value, 1 / kMostWeight, kMostWeight);
  // Until the first has come back, any cost will do that makes tenants take turns.
  request.entry.cost =
      in_seconds(request.weight * (model.cost.count > 0 ? model.cost.value : 1e-4));
  if (const std::optional<Refusal> refused = refusal(request)) {
    actions_.emplace_back(Answer{.request = arrival.request,
                                 .outcome = refused->outcome,
                                 .retry_after = refused->retry_after,
                                 .served_as = work_class});
    return;
  }
  if (!arrival.is_inquiry) model.size.at(arrival.uses_tokens ? 1 : 0) = size;
  if (!arrival.is_free) quotas_[index_of(arrival.tenant)].count_request(now);
  for (const Time alarm : {arrival.expiry, request.shed_at}) {
    if (alarm != kNever) alarms_.emplace(alarm, arrival.request);
  }
  enqueue(requests_.emplace(arrival.request, std::move(request)).first->second);
  // So that the rest of a burst is judged by what really has to wait.
  dispatch(queues_[model.queue]);
}

std::optional<Refusal> Gateway::refusal(Request& request) {
  const Arrival& arrival = request.arrival;
  if (health(arrival.model) == Health::kDown) return Refusal{Outcome::kUnavailable};
  const Waiting& own = waiting_[index_of(arrival.tenant)];
  if (!arrival.is_free) {
    Quota& quota = quotas_[index_of(arrival.tenant)];
    if (auto over = arrival.uses_tokens ? quota.token_refusal(1, now_) : std::nullopt) return over;
    if (auto over = quota.refusal(own.work, now_)) return over;
  }
  const Duration wait = wait_of(request);
  // A request that is larger than a limit may still go alone, or it never could.
  const Bytes wanted = own.bytes == Bytes{} ? Bytes{} : own.bytes + arrival.bytes;
  if (wanted > terms_.tenants[index_of(arrival.tenant)].quota.queued.value_or(kUnlimited)) {
    return Refusal{Outcome::kOverQueuedQuota, wait};
  }
  if (wanted > terms_.max_queued) return Refusal{Outcome::kQueuedBytesFull, wait};
  const Terms::Model& terms = terms_.models[index_of(arrival.model)];
  const size_t ahead = queue_of(request).count_like(request.entry);
  if (ahead >= terms.max_queue) return Refusal{Outcome::kQueueFull, wait};

  const Model& model = models_[index_of(arrival.model)];
  if (!terms.slo || !terms.shed || request.entry.work_class != terms.highest_class ||
      arrival.is_inquiry) {
    return std::nullopt;
  }
  request.shed_at =
      arrival.at + *terms.slo - in_seconds(model.latency.value + 2 * model.spread.value);
  if (ahead > 0 && now_ + wait > request.shed_at) return Refusal{Outcome::kShed, wait};
  return std::nullopt;
}

Duration Gateway::wait_of(const Request& request) const {
  const Model& model = models_[index_of(request.entry.model)];
  const int64_t servers = std::ranges::count_if(
      model.servers, [&](ServerId id) { return health(id, request.entry.model) >= Health::kCold; });
  return queues_[model.queue].work_before(request.entry) / std::max<int64_t>(1, servers);
}

void Gateway::enqueue(const Request& request) {
  queue_of(request).add(request.entry);
  Waiting& own = waiting_[index_of(request.entry.tenant)];
  own.bytes = own.bytes + request.arrival.bytes;
  if (!request.arrival.is_free) own.work += request.entry.cost;
  Model& model = models_[index_of(request.entry.model)];
  if (model.waiting++ == 0) model.waiting_since = now_;
}

void Gateway::note_dequeued(const Request& request) {
  Waiting& own = waiting_[index_of(request.entry.tenant)];
  own.bytes = own.bytes - request.arrival.bytes;
  if (!request.arrival.is_free) own.work -= request.entry.cost;
  --models_[index_of(request.entry.model)].waiting;
}

void Gateway::begin(RequestId id, Time now) {
  now_ = now;
  Visit& visit = *requests_.at(id).visit;
  visit.begun = now;
  servers_.at(visit.server).limit.note_begun(now);
}

void Gateway::finish(RequestId id, Return how, std::optional<double> tokens, Time now) {
  now_ = now;
  Request& request = requests_.at(id);
  const ServerId server = request.visit->server;
  end_visit(request, how, tokens);
  enqueue(request);
  if (request.lingers) {
    forget(id);
  } else if (!may_try_again(request, server, how)) {
    answer(id, how == Return::kAnswered ? Outcome::kDone : Outcome::kFailed);
  }
}

void Gateway::cancel(RequestId id, Time now) {
  now_ = now;
  const auto found = requests_.find(id);
  if (found != requests_.end() && !found->second.lingers) answer(id, Outcome::kCancelled);
}

void Gateway::answer(RequestId id, Outcome outcome, Duration retry_after) {
  Request& request = requests_.at(id);
  request.lingers = request.visit && !request.arrival.can_be_stopped;
  if (request.visit) bill(request);
  const Answer made{.request = id,
                    .outcome = outcome,
                    .device_time = request.billed,
                    .retry_after = retry_after,
                    .served_as = request.entry.work_class,
                    .cause = request.cause};
  if (request.lingers) {
    alarms_.erase({request.arrival.expiry, id});
    const double usual = models_[index_of(request.entry.model)].latency.value;
    request.arrival.expiry = now_ + std::max(kShortestLinger, in_seconds(kLingerFactor * usual));
    alarms_.emplace(request.arrival.expiry, id);
    actions_.emplace_back(Linger{id});
  } else {
    forget(id);
  }
  actions_.emplace_back(made);
}

void Gateway::forget(RequestId id) {
  Request& request = requests_.at(id);
  if (request.visit) {
    end_visit(request, Return::kFailed, std::nullopt);
    actions_.emplace_back(HangUp{id});
  } else {
    queue_of(request).remove(request.entry);
    note_dequeued(request);
  }
  alarms_.erase({request.arrival.expiry, id});
  alarms_.erase({request.shed_at, id});
  requests_.erase(id);
}

void Gateway::ring_alarms() {
  while (!alarms_.empty() && alarms_.begin()->first <= now_) {
    const RequestId id = alarms_.extract(alarms_.begin()).value().second;
    const Request& request = requests_.at(id);
    if (request.arrival.expiry <= now_ && request.lingers) {
      forget(id);
    } else if (request.arrival.expiry <= now_) {
      answer(id, Outcome::kTimedOut);
    } else if (!request.visit && queue_of(request).count_like(request.entry) > 1) {
      // A tenant's only request is kept: it is not the one who floods, and servers must not idle.
      answer(id, Outcome::kShed, wait_of(request));
    }
  }
}

void Gateway::review() {
  std::erase_if(servers_, [](const auto& server) {
    return server.second.is_removed && server.second.limit.in_flight() == 0;
  });
  std::map<RequestId, Refusal> refused;
  for (const auto& [id, request] : requests_) {
    if (request.visit) continue;
    const Time spent_until = quotas_[index_of(request.entry.tenant)].spent_until();
    if (health(request.entry.model) == Health::kDown) {
      refused[id] = {Outcome::kUnavailable};
    } else if (is_draining_ && spent_until > now_) {
      refused[id] = {Outcome::kOverDeviceTimeQuota, spent_until - now_};
    }
  }
  for (const auto& [id, why] : refused) answer(id, why.outcome, why.retry_after);
}

std::vector<Action> Gateway::decide(Time now) {
  now_ = now;
  next_wake_ = kNever;
  if (now >= next_bill_) {
    for (const RequestId id : in_servers_) bill(requests_.at(id));
    next_bill_ = now + kBillingInterval;
  }
  ring_alarms();
  for (FairQueue& queue : queues_) dispatch(queue);
  if (std::exchange(must_review_, false) || is_draining_) review();
  if (!in_servers_.empty()) next_wake_ = std::min(next_wake_, next_bill_);
  if (!alarms_.empty()) next_wake_ = std::min(next_wake_, alarms_.begin()->first);
  return std::exchange(actions_, {});
}

}  // namespace rateio::pool::gateway
