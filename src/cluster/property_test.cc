// Random histories, checked against a model that knows only the events and the actions.
// RATEIO_SEED=N repeats a single seed, and RATEIO_TEST_SEEDS=N runs that many.
#include <cstdlib>
#include <random>

#include "cluster/scenario_test.h"

namespace rateio::cluster::property_test {
namespace {

struct Known {
  Pod pod;
  // Never kPromised, which no action tells of.
  State state = State::kWaiting;
  Placement at;
  Time started;
};

// Each model of card comes in one size and mode here.
struct Model {
  std::vector<NodeSpec> nodes;
  std::vector<TenantSpec> tenants;
  std::map<PodId, Known> pods;

  static std::optional<Cut> instance_of(const Ask& ask, const CardSpec& card) {
    for (size_t i = 0; i < card.profiles.size(); ++i) {
      const MigProfile& profile = card.profiles[i];
      const auto mib = static_cast<uint32_t>(profile.memory.count >> 20);
      bool serves = ask.card_mib > 0 ? mib >= ask.card_mib : i + 1 == card.profiles.size();
      if (!ask.profile.empty()) serves = ask.profile.starts_with(profile.name);
      if (!serves) continue;
      return Cut{Isolation::kMig,
                 static_cast<uint8_t>(i),
                 ask.profile.ends_with("+me"),
                 static_cast<uint16_t>(profile.compute_slices * 1000 / 7),
                 mib,
                 {int64_t{profile.memory_slices} * 125'000}};
    }
    return std::nullopt;
  }

  static std::optional<Cut> cut_of(const Pod& pod, const CardSpec& card) {
    const Ask& ask = pod.ask;
    if (!ask.models.empty() && ask.models.front() != card.model) return std::nullopt;
    if (!card.profiles.empty()) return ask.isolation ? std::nullopt : instance_of(ask, card);
    if (!ask.profile.empty() || ask.card_mib > card.mib) return std::nullopt;
    if (ask.card_mib == 0) return Cut{.compute_milli = 1000, .mib = card.mib, .charge = kOneCard};
    const bool slices = pod.rank == Class::kExperiment;
    return Cut{
        .isolation = ask.isolation.value_or(slices ? Isolation::kTimeSlice : Isolation::kMps),
        .compute_milli = static_cast<uint16_t>(ask.compute_milli),
        .mib = ask.card_mib,
        .charge = {std::max(int64_t{ask.card_mib} * 1'000'000 / card.mib,
                            int64_t{ask.compute_milli} * 1000)}};
  }

  const CardSpec& card_of(const Placement& at) const {
    return nodes[index_of(at.node)].cards.at(at.seats.front().card);
  }

  bool seat_is_free(NodeId node, Seat seat, const Cut& cut) const {
    const CardSpec& card = nodes[index_of(node)].cards.at(seat.card);
    const bool mig = cut.isolation == Isolation::kMig;
    if (mig && (card.profiles[cut.profile].starts >> seat.start & 1) == 0) return false;
    uint32_t mib = cut.mib;
    uint32_t compute = cut.compute_milli;
    for (const auto& [id, other] : pods) {
      if (other.state == State::kWaiting || other.at.node != node) continue;
      const auto theirs = std::ranges::find(other.at.seats, seat.card, &Seat::card);
      if (theirs == other.at.seats.end()) continue;
      if (other.at.cut.isolation != cut.isolation || (cut.media && other.at.cut.media))
        return false;
      if (mig && seat.start < theirs->start + card.profiles[other.at.cut.profile].memory_slices &&
          theirs->start < seat.start + card.profiles[cut.profile].memory_slices) {
        return false;
      }
      mib += other.at.cut.mib;
      compute += other.at.cut.compute_milli;
    }
    return mib <= card.mib && compute <= 1000;
  }

  // Whether the place is what the pod asked for, and is free.
  bool admits(const Pod& pod, const Placement& at) const {
    const NodeSpec& node = nodes[index_of(at.node)];
    uint32_t cpu = pod.ask.cpu_milli;
    uint32_t mib = pod.ask.host_mib;
    for (const auto& [id, other] : pods) {
      if (other.state == State::kWaiting || other.at.node != at.node) continue;
      cpu += other.pod.ask.cpu_milli;
      mib += other.pod.ask.host_mib;
    }
    std::set<uint8_t> cards;
    for (const Seat seat : at.seats) {
      const CardSpec& card = node.cards.at(seat.card);
      if (card.model != card_of(at).model || cut_of(pod, card) != at.cut) return false;
      if (seat_is_free(at.node, seat, at.cut)) cards.insert(seat.card);
    }
    return cpu <= node.cpu_milli && mib <= node.host_mib && cards.size() == pod.ask.cards &&
           at.seats.size() == cards.size() &&
           (!pod.nodes || std::ranges::contains(*pod.nodes, at.node));
  }

  Amount used(TenantId tenant, const std::string& model, bool only_online = false) const {
    Amount sum;
    for (const auto& [id, known] : pods) {
      if (known.state == State::kWaiting || known.at.seats.empty()) continue;
      if (only_online && (known.pod.rank != Class::kOnline || known.state != State::kRunning)) {
        continue;
      }
      const bool is_in =
          known.pod.tenant == tenant || tenants[index_of(known.pod.tenant)].parent == tenant;
      if (is_in && (model.empty() || card_of(known.at).model == model)) sum += known.at.charge();
    }
    return sum;
  }

  bool limits_allow(const Pod& pod, const Placement& at) const {
    if (at.seats.empty()) return true;
    for (std::optional id = pod.tenant; id; id = tenants[index_of(*id)].parent) {
      for (const Quota& quota : tenants[index_of(*id)].quotas) {
        if (!quota.limit || (!quota.model.empty() && quota.model != card_of(at).model)) continue;
        if (used(*id, quota.model) + at.charge() > *quota.limit) return false;
      }
    }
    return true;
  }

  // A leaf has a quota for any card, and then one for a model.
  bool is_within_guarantee(TenantId tenant, bool only_online) const {
    const std::vector<Quota>& quotas = tenants[index_of(tenant)].quotas;
    const Amount covered =
        std::min(used(tenant, quotas[1].model, only_online), *quotas[1].guarantee);
    return used(tenant, "", only_online) - covered <= *quotas[0].guarantee;
  }

  // The first free place on cards of one model.
  std::optional<Placement> first_fit(const Pod& pod, const std::string& model) const {
    for (uint32_t node = 0; node < nodes.size(); ++node) {
      Placement at{NodeId{node}, pod.ask.cpu_milli, pod.ask.host_mib};
      for (size_t i = 0; i < nodes[node].cards.size() && at.seats.size() < pod.ask.cards; ++i) {
        const CardSpec& card = nodes[node].cards[i];
        const std::optional<Cut> cut = card.model == model ? cut_of(pod, card) : std::nullopt;
        if (!cut) continue;
        at.cut = *cut;
        const uint8_t starts = card.profiles.empty() ? 1 : 7;
        for (Seat seat{static_cast<uint8_t>(i)}; seat.start < starts; ++seat.start) {
          if (!seat_is_free(at.node, seat, at.cut)) continue;
          at.seats.push_back(seat);
          break;
        }
      }
      if (admits(pod, at)) return at;
    }
    return std::nullopt;
  }

  // Those of its gang in that state, or the pod alone.
  std::vector<PodId> mates(const Pod& pod, State state) const {
    std::vector<PodId> found;
    for (const auto& [id, other] : pods) {
      const bool is_mate = pod.gang.empty() ? id == pod.id : other.pod.gang == pod.gang;
      if (is_mate && other.state == state) found.push_back(id);
    }
    return found;
  }

  bool is_whole(const Pod& pod) const {
    return mates(pod, State::kWaiting).size() + mates(pod, State::kRunning).size() == pod.gang_size;
  }

  // Whether all that wait of the pod's gang fit on cards of one model.
  bool job_fits(const Pod& pod, const std::string& model) {
    const std::vector<PodId> waiting = mates(pod, State::kWaiting);
    const bool fits = std::ranges::all_of(waiting, [&](PodId id) {
      Known& known = pods.at(id);
      const std::optional<Placement> at = first_fit(known.pod, model);
      if (!at || !limits_allow(known.pod, *at)) return false;
      known.at = *at;
      known.state = State::kRunning;
      return true;
    });
    for (const PodId id : waiting) pods.at(id).state = State::kWaiting;
    return fits;
  }

  std::vector<PodId> in(State state) const {
    std::vector<PodId> found;
    for (const auto& [id, known] : pods) {
      if (known.state == state) found.push_back(id);
    }
    return found;
  }
};

using Seen = std::map<std::string, int>;

// Two schedulers get the same events, and only one of them is asked questions.
class History {
 public:
  History(uint64_t seed, Seen& seen)
      : random_(seed),
        seen_(seen),
        model_{random_nodes(), random_tenants()},
        rules_(random_rules()),
        asked_(make_scheduler(model_.nodes, model_.tenants, rules_)),
        twin_(make_scheduler(model_.nodes, model_.tenants, rules_)) {}

  void step() {
    const uint32_t event = below(20);
    if (event < 8) {
      arrive();
    } else if (event < 12) {
      if (const auto id = any(one_in(3) ? State::kWaiting : State::kRunning)) end(*id, one_in(4));
    } else if (event < 15) {
      if (const auto id = any(State::kLeaving)) one_in(5) ? spare(*id) : end(*id, true);
    } else if (event < 16) {
      one_in(2) ? adopt() : defragment();
    } else {
      now_ = std::min(now_ + 1min * below(9), std::max(now_, asked_.next_decision()));
    }
    if (!one_in(5)) decide();
  }

  // Nothing arrives or ends, and evicted pods come back.
  void expect_evictions_to_stop() {
    const Time until = now_ + 12h;
    for (int round = 0; round < 100; ++round) {
      decide();
      const std::vector<PodId> leaving = model_.in(State::kLeaving);
      for (const PodId id : leaving) end(id, true);
      if (!leaving.empty()) continue;
      if (asked_.next_decision() > until) return;
      now_ = asked_.next_decision();
    }
    ADD_FAILURE() << "it does not come to rest";
  }

  void expect_every_feasible_job_to_start() {
    for (int round = 0; !testing::Test::HasFailure(); ++round) {
      ASSERT_LT(round, 1000) << "evictions go in a circle";
      decide();
      if (const auto leaving = any(State::kLeaving)) {
        end(*leaving, true);
      } else if (const auto running = any(State::kRunning)) {
        end(*running, false);
        now_ += 1min * below(4);
      } else {
        expect_none_to_fit(true);
        return;
      }
    }
  }

 private:
  uint32_t below(size_t count) { return random_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }
  std::optional<PodId> any(State state) {
    const std::vector<PodId> ids = model_.in(state);
    return ids.empty() ? std::nullopt : std::optional(ids[below(ids.size())]);
  }
  const CardSpec& any_card() { return cards_[below(cards_.size())]; }

  std::vector<NodeSpec> random_nodes() {
    std::vector<NodeSpec> nodes(1 + below(5));
    for (NodeSpec& node : nodes) {
      node = host(1 << below(3), any_card());
      if (one_in(5)) node.cards.push_back(any_card());
      if (one_in(12)) node.cards.clear();
      node.cpu_milli = 8000 << below(3);
      node.rack = std::to_string(below(2));
    }
    return nodes;
  }

  // A parent, its two children, and two tenants on their own.
  std::vector<TenantSpec> random_tenants() {
    std::vector<TenantSpec> specs{{.name = "org"}};
    Amount children;
    for (uint32_t i = 1; i < 5; ++i) {
      Quota any{.guarantee = Amount{500'000} * below(5)};
      Quota own = guarantee(one_in(3) ? below(3) : 0, any_card().model);
      if (one_in(3)) any.limit = *any.guarantee + *own.guarantee + Amount{500'000} * below(5);
      if (one_in(4)) own.limit = *own.guarantee + kOneCard * below(3);
      if (i < 3) children += *any.guarantee + *own.guarantee;
      const auto parent = i < 3 ? std::optional(TenantId{0}) : std::nullopt;
      specs.push_back({std::to_string(i), parent, 1 + below(3), {any, own}});
    }
    if (one_in(2)) specs[0].quotas = {{.limit = children + kOneCard * below(2)}};
    return specs;
  }

  Rules random_rules() {
    Rules rules{.min_run = 2min * below(4), .patience = 4min * below(3)};
    if (one_in(10)) rules.min_run.reset();
    if (one_in(3)) rules.patience.reset();
    return rules;
  }

  Pod random_pod() {
    Pod pod{.id = PodId{++last_id_},
            .ask = {.cpu_milli = 1000 * below(6), .host_mib = 16 * kGib * below(4), .cards = 1},
            .tenant = TenantId{1 + below(4)},
            .rank = static_cast<Class>(below(3)),
            .priority = static_cast<int32_t>(below(2)),
            .movable = !one_in(4)};
    Ask& ask = pod.ask;
    const uint32_t form = below(10);
    if (form < 1) {
      ask.cards = 0;
    } else if (form < 4) {
      ask.cards = 1 << below(3);
    } else if (form < 5) {
      ask.profile = one_in(4) ? "1g.5gb+me" : cards_[2].profiles[below(6)].name;
    } else {
      ask.card_mib = 2000 * (1 + below(7));
      if (one_in(8)) ask.cards = 2;
      if (form < 7) ask.isolation = one_in(2) ? Isolation::kMps : Isolation::kTimeSlice;
      if (ask.isolation) ask.compute_milli = 200 * below(4);
    }
    if (one_in(6)) ask.models = {any_card().model};
    if (one_in(8)) pod.nodes = only_node(below(model_.nodes.size()));
    if (one_in(3)) pod.run_limit = 5min * (1 + below(6));
    return pod;
  }

  void submit(Pod pod) {
    pod.id = PodId{++last_id_};
    const bool has_room = pod.gang.empty() || !model_.is_whole(pod);
    for (Scheduler* each : {&asked_, &twin_}) {
      ASSERT_EQ(each->submit(pod, now_).has_value(), has_room);
    }
    if (has_room) model_.pods[pod.id] = {pod};
  }

  void arrive() {
    Pod pod = random_pod();
    if (one_in(5)) {
      pod.gang = std::to_string(last_id_);
      pod.gang_size = 2 + below(2);
      // Packing shares of several cards is greedy, and the model's greed may be the luckier.
      if (pod.ask.card_mib > 0) pod.ask.cards = 1;
    }
    for (uint32_t i = 0; i < pod.gang_size; ++i) {
      if (i == 2 && one_in(2)) pod.ask = {.cpu_milli = 500};
      submit(pod);
    }
  }

  void end(PodId id, bool comes_back) {
    const Pod pod = model_.pods.at(id).pod;
    for (const PodId mate : model_.mates(pod, State::kWaiting)) favoured_.erase(mate);
    for (const PodId mate : model_.mates(pod, State::kRunning)) favoured_.erase(mate);
    model_.pods.erase(id);
    for (Scheduler* each : {&asked_, &twin_}) each->end(id);
    if (comes_back) submit(pod);
  }

  void spare(PodId id) {
    Known& known = model_.pods.at(id);
    if (model_.is_whole(known.pod)) {
      known.pod.gang.clear();
      known.pod.gang_size = 1;
    }
    known.state = State::kRunning;
    known.started = now_;
    for (Scheduler* each : {&asked_, &twin_}) each->spare(id, now_);
    favoured_.clear();
    ++seen_["spare"];
  }

  void adopt(const Pod& pod, const Placement& at) {
    ASSERT_TRUE(model_.admits(pod, at));
    for (Scheduler* each : {&asked_, &twin_}) ASSERT_TRUE(each->adopt(pod, at, now_));
    model_.pods[pod.id] = {pod, State::kRunning, at, now_};
    favoured_.clear();
  }

  void adopt() {
    const Pod pod = random_pod();
    std::optional<Placement> at = model_.first_fit(pod, any_card().model);
    if (!at) return;
    const Node& node = asked_.ledger().held().node(at->node);
    if (!at->seats.empty()) at->kind = node.cards[at->seats.front().card].kind;
    adopt(pod, *at);
    ++seen_["adopt"];
  }

  void defragment() {
    const auto plan = asked_.defragment(one_in(2) ? Goal::kCard : Goal::kNode, now_);
    if (!plan) return;
    std::vector<Pod> moved;
    for (const Move& move : plan->moves) {
      const Known& known = model_.pods.at(move.pod);
      EXPECT_TRUE(known.pod.movable && known.pod.gang.empty() && known.at == move.from);
      expect_may_stop(known, rules_.min_run.value_or(0s));
      moved.push_back(known.pod);
    }
    for (const Pod& pod : moved) end(pod.id, false);
    for (size_t i = 0; i < moved.size(); ++i) adopt(moved[i], plan->moves[i].to);
    const Node& node = asked_.ledger().held().node(plan->node);
    EXPECT_EQ(plan->card ? node.cards[*plan->card].sharers : node.pods, 0);
    ++seen_["defragment"];
  }

  void expect_may_stop(const Known& known, Duration min_run) {
    EXPECT_GE(now_ - known.started, min_run);
    if (known.pod.rank != Class::kOnline || (known.at.seats.empty() && !known.pod.gang.empty())) {
      return;
    }
    EXPECT_FALSE(known.at.seats.empty() || model_.is_within_guarantee(known.pod.tenant, true));
  }

  void apply(const Start& start) {
    Known& known = model_.pods.at(start.pod);
    EXPECT_TRUE(model_.admits(known.pod, start.placement));
    EXPECT_TRUE(model_.limits_allow(known.pod, start.placement));
    EXPECT_TRUE(model_.is_whole(known.pod));
    known = {known.pod, State::kRunning, start.placement, now_};
    favoured_.erase(start.pod);
    if (!known.at.seats.empty()) ++seen_[std::string(to_string(known.at.cut.isolation))];
    if (!known.pod.gang.empty()) ++seen_["gang start"];
  }

  void check(const Evict& evict) {
    const Known& known = model_.pods.at(evict.pod);
    const Pod& favoured = model_.pods.at(evict.in_favour_of).pod;
    ASSERT_TRUE(rules_.min_run);
    expect_may_stop(known, *rules_.min_run);
    EXPECT_EQ(evict.cause == Cause::kPriority, known.pod.tenant == favoured.tenant);
    if (evict.cause != Cause::kReclaim) {
      EXPECT_GT(std::pair(known.pod.rank, -known.pod.priority),
                std::pair(favoured.rank, -favoured.priority));
    }
    // While others leave, a tenant may have been promised more than the model knows of.
    if (evict.cause != Cause::kPriority && !known.at.seats.empty() &&
        model_.in(State::kLeaving).empty()) {
      EXPECT_FALSE(model_.is_within_guarantee(known.pod.tenant, false));
    }
    for (const PodId id : model_.mates(favoured, State::kWaiting)) favoured_.insert(id);
    ++seen_[std::string(to_string(evict.cause))];
    if (!known.pod.gang.empty()) ++seen_["gang eviction"];
  }

  // Takes one job's actions from the front.
  void apply_job(std::span<const Action>& actions) {
    const auto pod_of = [](const Action& action) {
      return std::visit([](const auto& each) { return each.pod; }, action);
    };
    const bool starts = std::holds_alternative<Start>(actions.front());
    const std::vector<PodId> job = model_.mates(model_.pods.at(pod_of(actions.front())).pod,
                                                starts ? State::kWaiting : State::kRunning);
    std::vector<PodId> named;
    for (; named.size() < job.size() && !actions.empty(); actions = actions.subspan(1)) {
      named.push_back(pod_of(actions.front()));
      starts ? apply(std::get<Start>(actions.front())) : check(std::get<Evict>(actions.front()));
    }
    std::ranges::sort(named);
    ASSERT_TRUE(!job.empty() && named == job) << "a part of a gang, or a pod in the wrong state";
    if (starts) return;
    for (const PodId id : job) model_.pods.at(id).state = State::kLeaving;
  }

  bool decide_once() {
    const std::vector<Action> actions = asked_.decide(now_);
    EXPECT_TRUE(actions == twin_.decide(now_));
    EXPECT_GT(asked_.next_decision(), now_);
    for (std::span rest = actions; !rest.empty() && !testing::Test::HasFailure();) apply_job(rest);
    return !actions.empty();
  }

  void decide() {
    decide_once();
    if (one_in(4)) {
      EXPECT_FALSE(decide_once()) << "the first decision left something undone";
    }
    if (const auto id = any(State::kWaiting)) {
      const Reason reason = asked_.why(*id, now_);
      EXPECT_NE(reason.blocker, Blocker::kNothing) << reason.text;
      ++seen_["blocker " + std::string(to_string(reason.blocker))];
    }
    if (one_in(8)) asked_.defragment(one_in(2) ? Goal::kCard : Goal::kNode, now_);
    if (!model_.in(State::kLeaving).empty()) return;
    EXPECT_TRUE(favoured_.empty()) << "an eviction was for nothing";
    if (!rules_.patience && one_in(4)) expect_none_to_fit(false);
  }

  void expect_none_to_fit(bool gangs_too) {
    for (const PodId id : model_.in(State::kWaiting)) {
      const Pod& pod = model_.pods.at(id).pod;
      if (!pod.gang.empty() && (!gangs_too || !model_.is_whole(pod))) continue;
      for (const CardSpec& card : cards_) {
        ASSERT_FALSE(model_.job_fits(pod, card.model)) << asked_.why(id, now_).text;
      }
    }
  }

  std::mt19937_64 random_;
  Seen& seen_;
  const std::vector<CardSpec> cards_{{"T4", 15'360}, {"L40", 46'068}, mig_card()};
  Model model_;
  Rules rules_;
  Scheduler asked_;
  Scheduler twin_;
  Time now_;
  uint64_t last_id_ = 0;
  // They must have started by the time that nobody is leaving.
  std::set<PodId> favoured_;
};

TEST(ClusterProperty, EveryHistoryKeepsTheRulesComesToRestAndServesAllThatFit) {
  const char* chosen = std::getenv("RATEIO_SEED");
  const char* asked = std::getenv("RATEIO_TEST_SEEDS");
  const uint64_t first = chosen != nullptr ? std::stoull(chosen) : 0;
  uint64_t seeds = chosen != nullptr ? 1 : 150;
  if (asked != nullptr) seeds = std::stoull(asked);
  Seen seen;
  for (uint64_t seed = first; seed < first + seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE("RATEIO_SEED=" + std::to_string(seed));
    History history(seed, seen);
    for (int step = 0; step < 120 && !HasFailure(); ++step) history.step();
    if (!HasFailure()) history.expect_evictions_to_stop();
    history.expect_every_feasible_job_to_start();
  }
  if (seeds < 150 || HasFailure()) return;
  for (const char* event : {"whole",
                            "mig",
                            "mps",
                            "time-slice",
                            "gang start",
                            "gang eviction",
                            "reclaim",
                            "class",
                            "priority",
                            "spare",
                            "adopt",
                            "defragment",
                            "blocker leaving-pods",
                            "blocker gang",
                            "blocker impossible",
                            "blocker limit",
                            "blocker hold",
                            "blocker cards",
                            "blocker cpu",
                            "blocker host-memory"}) {
    EXPECT_GE(seen[event], 10) << event << " hardly came up";
  }
}

}  // namespace
}  // namespace rateio::cluster::property_test
