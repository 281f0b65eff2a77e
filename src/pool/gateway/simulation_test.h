// The gateway on a simulated clock, between simulated clients and servers.
#pragma once

#include <deque>
#include <random>

#include "pool/gateway/gateway.h"

namespace rateio::pool::gateway::simulation {

using namespace std::chrono_literals;

// A server that works in steps, each on the first requests in it. With one step to a request it is
// a dynamic batcher. With many it batches continuously, or where `each` is zero has fixed slots.
struct Engine {
  size_t seats = 1;
  Duration base{};
  Duration each{};
  // Of each step's time, and of a factor that holds for about a tenth of a second.
  double noise = 0;
  // It turns away what would be beyond this.
  size_t room = SIZE_MAX;
  bool is_up = true;
};

struct Client {
  uint32_t tenant = 0;
  // It keeps so many requests open, or else sends `rate` a second.
  uint32_t concurrency = 0;
  double rate = 0;
  uint32_t least_steps = 1;
  uint32_t most_steps = 1;
  bool streams = false;
  uint32_t model = 0;
  Class asked_class = Class::kOnline;
  std::optional<Duration> timeout;
};

struct Tally {
  std::map<Outcome, uint32_t> outcomes;
  uint64_t steps = 0;
  // Of those that were answered.
  std::vector<Duration> latencies;

  Duration latency(double quantile) {
    std::ranges::sort(latencies);
    return latencies.at(static_cast<size_t>(quantile * static_cast<double>(latencies.size() - 1)));
  }
};

class World {
 public:
  // Each engine is a site, and one model is on all of them, until `terms` says otherwise.
  explicit World(std::vector<Engine> all, uint64_t seed = 1)
      : engines(std::move(all)), servers_(engines.size()), random_(seed) {
    terms.sites.resize(engines.size());
    terms.models.resize(1);
    terms.tenants.resize(4);
    for (uint32_t id = 0; id < engines.size(); ++id) terms.models[0].sites.push_back(SiteId{id});
  }

  // As if there were no gateway.
  World& direct() {
    for (Terms::Site& site : terms.sites) site = {.most = 100'000, .is_fixed = true};
    return *this;
  }

  void start(Health health = Health::kResident) {
    quotas.resize(terms.tenants.size());
    for (size_t id = 0; id < quotas.size(); ++id)
      quotas[id].configure(terms.tenants[id].quota, 1, now);
    gateway.configure(terms);
    for (uint32_t id = 0; id < engines.size(); ++id) {
      gateway.add_server(ServerId{id}, SiteId{id});
      set_health(id, health);
    }
  }

  void set_health(uint32_t server, Health health) {
    for (uint32_t id = 0; id < terms.models.size(); ++id) {
      gateway.set_health(ServerId{server}, ModelId{id}, health);
    }
  }

  void add(const Client& client) {
    const size_t index = clients_.size();
    clients_.push_back(client);
    tallies.emplace_back();
    for (uint32_t i = 0; i < client.concurrency; ++i) after({}, [this, index] { ask(index); });
    if (client.rate > 0) ask_at_random(index);
  }

  // What it had begun fails, and the rest it had not read.
  void kill(uint32_t server) {
    engines[server].is_up = false;
    size_t place = 0;
    for (const RequestId id : std::exchange(servers_[server].held, {})) {
      give_back(id, place++ < servers_[server].stepping ? Return::kFailed : Return::kUnread);
    }
    servers_[server].stepping = 0;
  }

  // The tallies are of this time alone.
  void run(Duration time) {
    tallies.assign(tallies.size(), {});
    billed.clear();
    sent.assign(engines.size(), 0);
    for (const Time end = now + time; now < end;) {
      now = std::max(now, std::min({end, gateway.next_wake(),
                                    events_.empty() ? kNever : events_.begin()->first}));
      while (!events_.empty() && events_.begin()->first <= now) {
        events_.extract(events_.begin()).mapped()();
      }
      for (const Action& action : gateway.decide(now)) {
        std::visit([&](const auto& own) { carry_out(own); }, action);
      }
    }
  }

  uint32_t limit() const { return gateway.limit(ServerId{0}).value(); }

  std::vector<Engine> engines;
  Terms terms;
  std::vector<Quota> quotas;
  Gateway gateway{quotas};
  Time now = Time() + 1h;
  std::vector<Tally> tallies;           // By client.
  std::map<uint32_t, Duration> billed;  // By tenant.
  std::vector<uint32_t> sent;           // By server.

 private:
  static constexpr Duration kWire = 50us;

  struct Request {
    size_t client = 0;
    Time at;
    uint32_t steps = 1;
    uint32_t done = 0;
  };

  struct Server {
    std::deque<RequestId> held;
    size_t stepping = 0;
    bool is_busy = false;
    double slowness = 1;
    Time slowness_until;
  };

  void after(Duration delay, std::function<void()> event) {
    events_.emplace(now + delay, std::move(event));
  }

  void ask(size_t index) {
    const Client& client = clients_[index];
    const RequestId id{next_request_++};
    requests_[id] = {index, now,
                     std::uniform_int_distribution(client.least_steps, client.most_steps)(random_)};
    gateway.arrive({.request = id,
                    .tenant = TenantId{client.tenant},
                    .model = ModelId{client.model},
                    .at = now,
                    .expiry = client.timeout ? now + *client.timeout : kNever,
                    .asked_class = client.asked_class,
                    .uses_tokens = client.most_steps > 1,
                    .can_be_stopped = client.most_steps > 1},
                   now);
  }

  void ask_at_random(size_t index) {
    after(scaled(1s, std::exponential_distribution(clients_[index].rate)(random_)), [this, index] {
      ask(index);
      ask_at_random(index);
    });
  }

  void give_back(RequestId id, Return how) {
    after(kWire, [this, id, how] {
      if (lingering_.erase(id) > 0) gateway.finish(id, Return::kFailed, std::nullopt, now);
      const auto found = requests_.find(id);
      if (found == requests_.end()) return;
      const bool has_tokens = clients_[found->second.client].most_steps > 1;
      gateway.finish(id, how, has_tokens ? found->second.steps : 0, now);
    });
  }

  void step(size_t index) {
    Server& server = servers_[index];
    const Engine& engine = engines[index];
    if (server.is_busy || server.held.empty()) return;
    std::lognormal_distribution<double> chance(0, std::max(engine.noise, 1e-9));
    if (now >= server.slowness_until) {
      server.slowness = chance(random_);
      server.slowness_until = now + 100ms;
    }
    server.is_busy = true;
    server.stepping = std::min(engine.seats, server.held.size());
    const Duration usual = engine.base + engine.each * static_cast<int64_t>(server.stepping);
    after(scaled(usual, server.slowness * chance(random_)), [this, index] { end_step(index); });
  }

  void end_step(size_t index) {
    Server& server = servers_[index];
    for (size_t place = std::exchange(server.stepping, 0); place-- > 0;) {
      const RequestId id = server.held[place];
      // Its client may have gone.
      if (const auto found = requests_.find(id); found != requests_.end()) {
        Request& request = found->second;
        if (++request.done == 1 && clients_[request.client].streams) gateway.begin(id, now);
        ++tallies[request.client].steps;
        if (request.done < request.steps) continue;
      }
      give_back(id, Return::kAnswered);
      server.held.erase(server.held.begin() + static_cast<int64_t>(place));
    }
    server.is_busy = false;
    step(index);
  }

  void carry_out(const Send& send) {
    const size_t index = index_of(send.server);
    ++sent[index];
    after(kWire, [this, index, id = send.request] {
      if (!engines[index].is_up) {
        give_back(id, Return::kUnreachable);
      } else if (servers_[index].held.size() >= engines[index].room) {
        give_back(id, Return::kTurnedAway);
      } else {
        servers_[index].held.push_back(id);
        step(index);
      }
    });
  }

  void carry_out(const Bill& bill) { billed[static_cast<uint32_t>(bill.tenant)] += bill.time; }
  static void carry_out(const Waited& /*waited*/) {}
  void carry_out(const Linger& linger) { lingering_.insert(linger.request); }
  void carry_out(const HangUp& hang_up) { lingering_.erase(hang_up.request); }

  void carry_out(const Answer& answer) {
    const Request request = requests_.at(answer.request);
    requests_.erase(answer.request);
    Tally& tally = tallies[request.client];
    ++tally.outcomes[answer.outcome];
    const bool is_done = answer.outcome == Outcome::kDone;
    if (is_done) tally.latencies.push_back(now - request.at);
    if (clients_[request.client].concurrency == 0) return;
    after(is_done ? 2 * kWire : 10ms, [this, index = request.client] { ask(index); });
  }

  std::vector<Server> servers_;
  std::vector<Client> clients_;
  std::map<RequestId, Request> requests_;
  std::multimap<Time, std::function<void()>> events_;
  std::set<RequestId> lingering_;
  std::mt19937_64 random_;
  uint64_t next_request_ = 0;
};

}  // namespace rateio::pool::gateway::simulation
