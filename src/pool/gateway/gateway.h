#pragma once

#include <unordered_map>
#include <utility>

#include "pool/gateway/fair_queue.h"
#include "pool/gateway/limit.h"
#include "pool/quota.h"

namespace rateio::pool::gateway {

// A *site* is a URL of the config, and a *server* is one of its addresses, or all of them.
enum class SiteId : uint32_t {};
enum class ServerId : uint32_t {};

// Each list is indexed by id, and may only grow.
struct Terms {
  struct Site {
    // For each of its servers.
    uint32_t most = 1024;
    bool is_fixed = false;
    // It is told each request's class, and serves the higher first.
    bool knows_classes = false;
  };

  struct Model {
    // Empty for a local one.
    std::vector<SiteId> sites;
    std::optional<Duration> slo;
    bool shed = true;
    uint32_t max_queue = 4096;
    Class highest_class = Class::kOnline;
  };

  std::vector<Site> sites;
  std::vector<Model> models;
  std::vector<TenantSettings> tenants;
  ByClass<double> floor{};
  Bytes max_queued = mebibytes(1024);
};

// Of one model on one server, from worst to best. A silent one takes connections and does not
// answer checks, which may be only because it is busy.
enum class Health { kDown, kUnknown, kSilent, kCold, kResident };

struct Arrival {
  // Later ones are higher.
  RequestId request{};
  TenantId tenant{};
  ModelId model{};
  Time at;
  Time expiry = kNever;
  Class asked_class = Class::kOnline;
  uint8_t priority = 0;
  Bytes bytes;
  // Above 0, in any unit that is the same for the model's requests of its kind.
  double size = 1;
  bool uses_tokens = false;
  // It uses up no quota.
  bool is_free = false;
  // It asks about the model, so it is not billed and says nothing of the server's speed.
  bool is_inquiry = false;
  // Its server gives up on it when its call is closed.
  bool can_be_stopped = true;
};

// How a request has come back from a server. The last three had not started there.
enum class Return { kAnswered, kFailed, kTurnedAway, kUnread, kUnreachable };

struct Send {
  RequestId request{};
  ServerId server{};
};

// Each moment of a server is parted among the requests in it, by their size.
struct Bill {
  TenantId tenant{};
  ModelId model{};
  SiteId site{};
  Duration time{};
};

// Comes before the Answer to a request that its server will go on with. It keeps its place there,
// or a tenant that gives up early could fill the server unseen. Reply with finish(), unless HangUp
// comes.
struct Linger {
  RequestId request{};
};

struct HangUp {
  RequestId request{};
};

// An Answer of kFailed leaves the client with what came back last.
using Action = std::variant<Send, Bill, Waited, Linger, HangUp, Answer>;

// Decides when each request to an upstream model is sent, and where. It is pure, as Pool is, and
// `now` must never go back. docs/upstreams.md explains its rules.
class Gateway {
 public:
  // By tenant, and shared with the pool. Only arrive(), finish(), cancel() and decide() use them.
  explicit Gateway(std::vector<Quota>& quotas) : quotas_(quotas) {}

  void configure(Terms terms);
  // Its models' health is unknown at first, and requests wait for it.
  void add_server(ServerId id, SiteId site);
  // What it has is left to finish.
  void remove_server(ServerId id);
  void set_health(ServerId id, ModelId model, Health health);
  // From now on, what would wait for a quota is refused instead.
  void drain() { is_draining_ = must_review_ = true; }

  void arrive(const Arrival& arrival, Time now);
  // A stream's first event has come.
  void begin(RequestId id, Time now);
  // `tokens` is what an answer was worth, where that says more than the request's size.
  void finish(RequestId id, Return how, std::optional<double> tokens, Time now);
  // Harmless after the request's Answer.
  void cancel(RequestId id, Time now);

  std::vector<Action> decide(Time now);
  // When to call decide() if nothing happens before.
  Time next_wake() const { return must_review_ ? Time::min() : next_wake_; }

  Health health(ServerId id, ModelId model) const;
  // The best of its servers'.
  Health health(ModelId model) const;
  const Limit& limit(ServerId id) const { return servers_.at(id).limit; }

 private:
  // Of the first values, and later of the recent ones.
  struct Mean {
    double value = 0;
    uint32_t count = 0;

    void add(double more, uint32_t memory) {
      count = std::min(count + 1, memory);
      value += (more - value) / count;
    }
  };

  struct Model {
    size_t queue = 0;
    std::vector<ServerId> servers;
    // By whether they are of requests that use tokens.
    std::array<Mean, 2> size;
    Mean tokens;
    // Seconds: a usual request's bill, and the time from sending it to the answer or first event.
    Mean cost;
    Mean latency;
    Mean spread;
    uint32_t waiting = 0;
    Time waiting_since;
  };

  struct Server {
    SiteId site{};
    bool is_removed = false;
    Limit limit;
    std::map<ModelId, Health> health;
    // Of the requests in it. The maps have no zeros.
    std::map<TenantId, uint32_t> by_tenant;
    std::map<ModelId, uint32_t> by_model;
    ByClass<uint32_t> by_class{};
    Duration work{};
    double weight = 0;
    // The seconds that a request of weight 1 would have been billed, had it always been there.
    double clock = 0;
    Time clock_at;
    uint64_t last_send = 0;
  };

  // One time that a request is in a server.
  struct Visit {
    ServerId server{};
    Time sent;
    uint64_t ticket = 0;
    // The server's, when it was last billed.
    double clock = 0;
    Duration billed{};
    // Against its tenant's turn and quota: its cost, or its bill once that is more.
    Duration charged{};
    bool was_cold = false;
    std::optional<Time> begun;
  };

  struct Request {
    Arrival arrival;
    FairQueue::Entry entry;
    double weight = 1;
    Time shed_at = kNever;
    // Absent while it waits.
    std::optional<Visit> visit;
    uint32_t tries = 0;
    std::vector<ServerId> turned_away_by;
    Duration billed{};
    Cause cause = Cause::kOwnLoad;
    // It has had its Answer, and its expiry is when to hang up.
    bool lingers = false;
  };

  struct Waiting {
    Bytes bytes;
    Duration work{};
  };

  // gateway.cc: the life of a request.
  void group_servers();
  std::optional<Refusal> refusal(Request& request);
  Duration wait_of(const Request& request) const;
  void enqueue(const Request& request);
  void note_dequeued(const Request& request);
  void answer(RequestId id, Outcome outcome, Duration retry_after = {});
  void forget(RequestId id);
  void ring_alarms();
  void review();
  FairQueue& queue_of(const Request& request) {
    return queues_[models_[index_of(request.entry.model)].queue];
  }

  // routing.cc: which server, and whether another.
  bool has_room(const Server& server, const Request& request) const;
  bool has_other_choice(const Request& request, Health best) const;
  std::optional<ServerId> choose(const Request& request);
  void dispatch(FairQueue& queue);
  bool may_try_again(Request& request, ServerId id, Return how);

  // visits.cc: a request's time in a server, and its bill.
  void start_visit(Request& request, ServerId id);
  void advance_clock(Server& server) const;
  void bill(Request& request);
  void charge(Request& request, Duration total);
  void end_visit(Request& request, Return how, std::optional<double> tokens);
  std::optional<Limit::Sample> learn(const Request& request, std::optional<double> tokens);

  std::vector<Quota>& quotas_;
  Terms terms_;
  Time now_;
  std::vector<Model> models_;
  std::map<ServerId, Server> servers_;
  // Models that share a site, even by way of others, share one.
  std::vector<FairQueue> queues_;
  std::unordered_map<RequestId, Request> requests_;
  std::set<RequestId> in_servers_;
  std::vector<Waiting> waiting_;  // By tenant.
  // Expiries, and the last moments to be sent in time for the SLO.
  std::set<std::pair<Time, RequestId>> alarms_;
  uint64_t sends_ = 0;
  bool is_draining_ = false;
  // Some that wait may now have nowhere to go, or somewhere.
  bool must_review_ = false;
  Time next_bill_;
  Time next_wake_ = kNever;
  std::vector<Action> actions_;
};

}  // namespace rateio::pool::gateway
