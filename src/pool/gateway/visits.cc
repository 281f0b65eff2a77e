// A request's time in a server: what it is billed, and what is learnt from it.
#include <cmath>

#include "pool/gateway/gateway.h"

namespace rateio::pool::gateway {
namespace {

constexpr uint32_t kAnswersRemembered = 32;
constexpr uint32_t kTokensRemembered = 256;

template <typename Key>
void count_down(std::map<Key, uint32_t>& counts, Key key) {
  if (--counts.at(key) == 0) counts.erase(key);
}

}  // namespace

void Gateway::start_visit(Request& request, ServerId id) {
  const FairQueue::Entry& entry = request.entry;
  Server& server = servers_.at(id);
  const Duration waited = now_ - request.arrival.at;
  const Duration usual =
      scaled(std::chrono::seconds(1), models_[index_of(entry.model)].latency.value);
  request.cause = Cause::kSlowRun;
  if (server.limit.in_flight() + 1 >= server.limit.value() && !server.by_tenant.empty()) {
    const TenantId holder = std::ranges::max_element(server.by_tenant, {}, [](const auto& own) {
                              return own.second;
                            })->first;
    request.cause = holder == entry.tenant ? Cause::kOwnLoad : Cause::kNeighbour;
    if (!request.arrival.is_free) actions_.emplace_back(Waited{entry.tenant, holder, waited});
  } else if (waited > usual) {
    request.cause = Cause::kOwnLoad;
  }
  Health& health = server.health.at(entry.model);
  const bool is_cold = health == Health::kCold;
  if (is_cold) {
    // So that the next requests follow this one, rather than have it loaded everywhere.
    health = Health::kResident;
    models_[index_of(entry.model)].waiting_since = now_;
    request.cause = Cause::kColdLoad;
  }
  advance_clock(server);
  const bool is_shared = server.by_tenant.size() > server.by_tenant.count(entry.tenant);
  request.visit = {.server = id,
                   .sent = now_,
                   .ticket = server.limit.note_sent(now_, is_shared),
                   .clock = server.clock,
                   .charged = entry.cost,
                   .was_cold = is_cold};
  if (!request.arrival.is_free) quotas_[index_of(entry.tenant)].charge(entry.cost, now_);
  ++server.by_tenant[entry.tenant];
  ++server.by_model[entry.model];
  ++server.by_class[index_of(entry.work_class)];
  server.work += entry.cost;
  server.weight += request.weight;
  server.last_send = ++sends_;
  in_servers_.insert(entry.request);
  actions_.emplace_back(Send{entry.request, id});
}

void Gateway::advance_clock(Server& server) const {
  const Duration elapsed = now_ - std::exchange(server.clock_at, now_);
  if (server.limit.in_flight() > 0) {
    server.clock += to_seconds(elapsed) / server.weight;
  } else {
    // Rounding errors end with each busy spell.
    server.clock = server.weight = 0;
  }
}

void Gateway::bill(Request& request) {
  Visit& visit = *request.visit;
  Server& server = servers_.at(visit.server);
  advance_clock(server);
  const double seconds = (server.clock - std::exchange(visit.clock, server.clock)) * request.weight;
  const Duration time = scaled(std::chrono::seconds(1), seconds);
  if (request.arrival.is_inquiry) {
    // Its place counts against its tenant's turn, or a flood of them would always be next.
    visit.billed = std::max(visit.billed, (now_ - visit.sent) / server.limit.in_flight());
    return;
  }
  if (time <= Duration::zero()) return;
  visit.billed += time;
  request.billed += time;
  if (visit.billed > visit.charged) charge(request, visit.billed);
  actions_.emplace_back(Bill{request.entry.tenant, request.entry.model, server.site, time});
}

void Gateway::charge(Request& request, Duration total) {
  const Duration more = total - std::exchange(request.visit->charged, total);
  queue_of(request).charge(request.entry, more);
  if (!request.arrival.is_free) quotas_[index_of(request.entry.tenant)].charge(more, now_);
}

void Gateway::end_visit(Request& request, Return how, std::optional<double> tokens) {
  const FairQueue::Entry& entry = request.entry;
  const Visit& visit = *request.visit;
  Server& server = servers_.at(visit.server);
  advance_clock(server);
  if (how == Return::kAnswered || how == Return::kFailed) bill(request);
  charge(request, visit.billed);
  server.limit.note_ended(visit.begun.has_value(),
                          how == Return::kAnswered ? learn(request, tokens) : std::nullopt, now_);
  count_down(server.by_tenant, entry.tenant);
  count_down(server.by_model, entry.model);
  --server.by_class[index_of(entry.work_class)];
  server.work -= entry.cost;
  server.weight -= request.weight;
  if (server.is_removed) must_review_ = true;
  in_servers_.erase(entry.request);
  request.visit.reset();
}

std::optional<Limit::Sample> Gateway::learn(const Request& request, std::optional<double> tokens) {
  const Visit& visit = *request.visit;
  if (visit.was_cold || request.arrival.is_inquiry) return std::nullopt;
  Model& model = models_[index_of(request.entry.model)];
  model.cost.add(to_seconds(visit.billed) / request.weight, kAnswersRemembered);
  const double latency = to_seconds(visit.begun.value_or(now_) - visit.sent);
  model.latency.add(latency, kAnswersRemembered);
  model.spread.add(std::abs(latency - model.latency.value), kAnswersRemembered);
  double work = request.weight;
  if (tokens > 0) {
    model.tokens.add(*tokens, kTokensRemembered);
    work = *tokens / model.tokens.value;
  }
  return Limit::Sample{visit.ticket, now_ - visit.sent, visit.billed, work};
}

}  // namespace rateio::pool::gateway
