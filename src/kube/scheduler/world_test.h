// A planner amid an API server, a kube-scheduler and agents, all simulated. Every message waits in
// a lane until a test lets it pass.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>

#include "cluster/cards.h"
#include "kube/objects/names.h"
#include "kube/scheduler/planner.h"

namespace rateio::kube::world {

using namespace std::chrono_literals;
using testing::HasSubstr;

inline NodeObject make_node(const std::string& name, size_t cards, bool mig = false) {
  NodeObject node{.name = name,
                  .labels = {{std::string(kShareLabel), "true"}},
                  .cpu_milli = 32'000,
                  .host_mib = 131'072,
                  .has_slots = true,
                  .inventory = Inventory()};
  for (size_t i = 0; i < cards; ++i) {
    CardReport card{name + "-" + std::to_string(i), mig ? "A100-40GB" : "L4",
                    mig ? 40'960U : 24'576U};
    const auto profiles = cluster::find_card_model("A100-40GB")->profiles;
    for (const cluster::MigProfile& each : profiles.first(mig ? profiles.size() : 0)) {
      card.profiles.emplace_back(std::string(each.name), each.compute_slices, each.memory_slices,
                                 each.starts, each.memory.count >> 20);
    }
    node.inventory->cards.push_back(std::move(card));
  }
  return node;
}

// Its namespace has its name.
inline TenantObject make_tenant(const std::string& name, size_t guarantee = 0,
                                std::optional<size_t> limit = {}) {
  return {.name = name,
          .namespaces = {name},
          .classes = {Class::kOnline, Class::kBatch},
          .quotas = {{"", cluster::kOneCard * guarantee,
                      limit.transform([](size_t cards) { return cluster::kOneCard * cards; })}}};
}

// With 0, a whole card.
inline Request asking(uint32_t gib, std::string gang = "", uint32_t size = 1) {
  return {.parts = {{"main", {}, {.cards = 1, .card_mib = gib * 1024}}},
          .gang = std::move(gang),
          .gang_size = size};
}

class World {
 public:
  using Lane = std::deque<std::function<void()>>;

  explicit World(const std::vector<NodeObject>& first_nodes,
                 std::vector<TenantObject> first_tenants = {})
      : tenants(std::move(first_tenants)) {
    for (const NodeObject& node : first_nodes) nodes[node.name] = node;
    restart();
  }

  // As after kill -9: calls on their way may still take effect, but no reply arrives.
  void restart() {
    ++term_;
    planner.emplace(rules);
    watch.clear();
    replies.clear();
    tickets_.clear();
    for (const auto& [name, node] : nodes) planner->put_node(node);
    for (const TenantObject& tenant : tenants) planner->put_tenant(tenant);
    for (const auto& [uid, pod] : pods) planner->put_pod(pod, now);
    planner->synced(now);
    for (const auto& [uid, pod] : pods) queue(pod);
  }

  // `name` is also its UID.
  void create(const std::string& name, const Request& request, const std::string& space = "ads") {
    PodObject& pod = pods[name] = {.id = {space, name, name},
                                   .host = request.host,
                                   .is_ours = true,
                                   .request = request,
                                   .has_our_gate = true,
                                   .created = now.time_since_epoch()};
    write(pod);
  }
  void write(PodObject& pod) {
    pod.version = std::to_string(++version_);
    watch.emplace_back([this, pod] { planner->put_pod(pod, now); });
    queue(pod);
  }
  void write(const NodeObject& node) {
    watch.emplace_back([this, node] { planner->put_node(node); });
  }
  void terminate(const std::string& uid) {
    if (pods.at(uid).node.empty()) {
      remove(uid);
      return;
    }
    pods.at(uid).is_terminating = true;
    write(pods.at(uid));
  }
  void remove(const std::string& uid) {
    watch.emplace_back([this, uid] { planner->remove_pod(uid, now); });
    pods.erase(std::string(uid));
  }

  // Lets one message of a lane pass, and then has the planner decide.
  bool pass(Lane& lane, size_t index = 0) {
    if (lane.empty()) return false;
    const auto at = lane.begin() + static_cast<ptrdiff_t>(index % lane.size());
    const std::function<void()> message = std::move(*at);
    lane.erase(at);
    message();
    decide();
    return true;
  }

  // Until nothing moves, with `later` passing bit by bit.
  void settle(Duration later = {}) {
    for (const Time end = now + later;; now = std::min(end, now + 250ms)) {
      for (const std::string& uid : std::exchange(backing_off_, {})) {
        if (pods.contains(uid)) queue(pods[uid]);
      }
      decide();
      while (pass(watch) || pass(replies) || pass(calls) || pass(cycles)) {
      }
      if (now == end) return;
    }
  }

  std::string node_of(const std::string& uid) const { return pods.at(uid).node; }
  size_t bound() const {
    return std::ranges::count_if(pods, [](const auto& pod) { return !pod.second.node.empty(); });
  }
  std::string why(const std::string& uid) {
    return explain(planner->mirror(), *planner->mirror().find(uid), now);
  }

  Rules rules{.cluster = {.min_run = 2s}, .bind_timeout = 10s};
  Time now{1000h};
  std::optional<Planner> planner;
  std::map<std::string, NodeObject> nodes;
  std::vector<TenantObject> tenants;
  std::map<std::string, PodObject> pods;
  std::vector<Note> notes;
  std::map<std::string, Json> statuses;
  Lane watch, calls, replies, cycles;

  // kube-scheduler's own filters, the pods that a budget protects, and what the agents answer.
  std::function<bool(const PodObject&, const std::string&)> passes = [](auto&, auto&) {
    return true;
  };
  std::string refusal = "no volume";
  std::set<std::string> budgeted;
  std::function<void(Instance&)> cut = [](Instance& each) { each.uuid = "MIG-" + each.pod; };
  // Whether a binding times out for its sender, and stays on its way.
  std::function<bool()> stalls = [] { return false; };
  Lane stalled;

 private:
  using Kind = Outcome::Kind;

  void decide() {
    for (const Order& order : planner->decide(now)) {
      std::visit([&](const auto& each) { send(each); }, order);
    }
  }
  void reply(int term, std::function<void()> message) {
    if (term == term_) replies.push_back(std::move(message));
  }

  void queue(const PodObject& pod) {
    if (pod.is_ours && !pod.has_our_gate && pod.node.empty() && queued_.insert(pod.id.uid).second) {
      cycles.emplace_back([this, uid = pod.id.uid] { schedule(uid); });
    }
  }
  void schedule(const std::string& uid) {
    queued_.erase(uid);
    if (!pods.contains(uid) || !pods[uid].node.empty() ||
        std::ranges::contains(tickets_ | std::views::values, uid)) {
      return;
    }
    PodObject& pod = pods[uid];
    Keys feasible;
    for (const auto& [name, node] : nodes) {
      if (passes(pod, name)) feasible.insert(name);
    }
    if (feasible.empty()) {
      if (std::exchange(pod.unschedulable, refusal) != refusal) write(pod);
      return;
    }
    const FilterAnswer verdict = planner->filter(uid, pod.version, feasible, now);
    if (!verdict.error.empty()) backing_off_.insert(uid);
    if (verdict.node.empty()) return;
    const Ticket ticket{++version_};
    tickets_[ticket] = uid;
    replies.emplace_back([=, this] { planner->bind(uid, verdict.node, ticket, now); });
  }

  void send(const Answer& answer) {
    const auto ticket = tickets_.extract(answer.ticket);
    ASSERT_TRUE(ticket) << "a call was answered twice";
    if (!answer.error.empty()) backing_off_.insert(ticket.mapped());
  }
  void send(const Note& note) { notes.push_back(note); }
  void send(const TenantStatus& status) {
    statuses[status.tenant] = status.status;
    planner->wrote_status(status.tenant, true, now);
  }
  void send(const Patch& patch) {
    calls.emplace_back([this, patch, term = term_] {
      std::optional<PodObject> after;
      if (pods.contains(patch.pod.uid)) {
        PodObject& pod = pods[patch.pod.uid];
        pod.has_our_gate = pod.has_our_gate && !patch.lifts_gate;
        write(pod);
        after = pod;
      }
      reply(term, [=, this] {
        planner->patched(patch.pod.uid, {after ? Kind::kDone : Kind::kGone}, after, now);
      });
    });
  }
  void send(const Bind& bind) {
    const bool is_stalled = stalls();
    if (is_stalled)
      reply(term_, [=, this] { planner->bound(bind.pod.uid, {Kind::kUnsure, "timeout"}, now); });
    (is_stalled ? stalled : calls).emplace_back([this, bind, term = is_stalled ? 0 : term_] {
      const auto pod = pods.find(bind.pod.uid);
      Outcome outcome{pod == pods.end() ? Kind::kGone : Kind::kRefused, "conflict"};
      if (pod != pods.end() && pod->second.version == bind.version && pod->second.node.empty()) {
        pod->second.node = bind.place.node;
        pod->second.cards = bind.place.cards;
        pod->second.scheduled = now.time_since_epoch();
        write(pod->second);
        outcome = {};
      }
      reply(term, [=, this] { planner->bound(bind.pod.uid, outcome, now); });
    });
  }
  void send(const Eviction& eviction) {
    calls.emplace_back([this, eviction, term = term_] {
      const auto is_budgeted = [&](const auto& victim) {
        return budgeted.contains(victim.pod.uid);
      };
      const bool is_refused = std::ranges::any_of(eviction.victims, is_budgeted);
      for (const Eviction::Victim& victim : eviction.victims) {
        Outcome outcome{is_budgeted(victim) ? Kind::kRefused : Kind::kUntried, "budget"};
        if (!is_refused) outcome = {pods.contains(victim.pod.uid) ? Kind::kDone : Kind::kGone};
        if (outcome.kind == Kind::kDone) {
          if (victim.grace) pods[victim.pod.uid].grace = *victim.grace;
          terminate(victim.pod.uid);
        }
        reply(term, [=, this] { planner->evicted(victim.pod.uid, outcome, now); });
      }
    });
  }
  void send(const WantInstances& want) {
    calls.emplace_back([this, want, term = term_] {
      NodeObject& node = nodes.at(want.node);
      node.wanted = want.text;
      write(node);
      node.inventory->instances = decode_instances(want.text).value();
      std::ranges::for_each(node.inventory->instances, cut);
      write(node);
      reply(term, [=, this] { planner->wrote_instances(want.node, true, now); });
    });
  }

  int term_ = 0;
  uint64_t version_ = 0;
  std::map<Ticket, std::string> tickets_;
  std::set<std::string> queued_;
  std::set<std::string> backing_off_;
};

}  // namespace rateio::kube::world
