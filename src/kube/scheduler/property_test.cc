// Random histories with crashes, late and lost replies, and a watch that lags.
#include <random>

#include "kube/scheduler/world_test.h"

namespace rateio::kube::world::property_test {
namespace {

constexpr size_t kLabLimit = 3;

void check_cards(const World& w) {
  std::map<std::string, std::vector<Grant>> by_card;
  double lab = 0;
  for (const auto& [uid, pod] : w.pods) {
    ASSERT_EQ(pod.cards.size(), pod.node.empty() ? 0 : pod.request.parts.size()) << uid;
    for (const ContainerCards& cards : pod.cards) {
      const Grant& grant = cards.grants.at(0);
      ASSERT_TRUE(grant.uuid.starts_with(pod.node)) << uid;
      ASSERT_TRUE(!grant.mig || grant.mig->uuid == "MIG-" + uid) << uid;
      by_card[grant.uuid].push_back(grant);
      if (pod.id.space == "lab") lab += grant.mig ? grant.mig->size / 8.0 : grant.mib / 24'576.0;
    }
  }
  ASSERT_LE(lab, kLabLimit + 1e-4);
  for (const auto& [card, grants] : by_card) {
    uint32_t mib = 0;
    uint32_t slices = 0;
    for (const Grant& grant : grants) {
      ASSERT_EQ(grant.isolation, grants[0].isolation) << card;
      const uint32_t own = grant.mig ? ((1U << grant.mig->size) - 1) << grant.mig->start : 0;
      ASSERT_EQ(slices & own, 0) << card;
      slices |= own;
      mib += grant.mig ? 0 : grant.mib;
    }
    ASSERT_LE(mib, 24'576) << card;
  }
}

class History {
 public:
  explicit History(uint64_t seed) : random_(seed) {
    w_.stalls = [this] { return below(8) == 0; };
    w_.passes = [this](const PodObject&, const std::string&) { return below(10) > 0; };
  }

  void run() {
    for (int step = 0; step < 1500 && !testing::Test::HasFailure(); ++step) {
      below(10) == 0 ? disturb() : deliver();
      check_cards(w_);
    }
    drain();
  }

  size_t bindings = 0;

 private:
  size_t below(size_t bound) { return random_() % bound; }

  void deliver() {
    // Only a watch keeps its order.
    const std::array lanes{&w_.watch, &w_.watch, &w_.calls, &w_.replies, &w_.cycles};
    World::Lane& lane = below(20) == 0 ? w_.stalled : *lanes[below(lanes.size())];
    const size_t before = w_.bound();
    w_.pass(lane, &lane == &w_.watch ? 0 : below(4));
    bindings += w_.bound() > before ? 1 : 0;
  }

  void create() {
    const std::string name = "p" + std::to_string(++made_);
    const uint32_t size = below(4) == 0 ? 2 : 1;
    Request request = asking(below(4) * 6, size > 1 ? name : "", size);
    request.rank = below(3) == 0 ? Class::kOnline : Class::kBatch;
    if (size == 1 && below(5) == 0)
      request.parts.push_back({"side", {}, {.cards = 1, .card_mib = 4096}});
    const std::string space = below(2) == 0 ? "ads" : "lab";
    for (uint32_t i = 0; i < size; ++i) w_.create(name + "-" + std::to_string(i), request, space);
  }

  void disturb() {
    const size_t choice = below(20);
    const std::string uid =
        w_.pods.empty()
            ? ""
            : std::next(w_.pods.begin(), static_cast<ptrdiff_t>(below(w_.pods.size())))->first;
    if (choice < 6 || uid.empty()) {
      create();
    } else if (choice < 12) {
      w_.pods[uid].is_terminating ? w_.remove(uid) : w_.terminate(uid);
    } else if (choice == 12) {
      w_.restart();
    } else if (choice == 13) {
      NodeObject& node = w_.nodes["a"];
      node.labels["changed"] = std::to_string(made_);
      node.inventory->cards[1].problem = below(2) == 0 ? "hot" : "";
      w_.write(node);
    } else if (choice == 14) {
      w_.budgeted = {uid};
    } else {
      // No call lasts as long as the API server's limit.
      if (++ticks_ % 20 == 0) {
        while (w_.pass(w_.stalled) || w_.pass(w_.calls)) check_cards(w_);
      }
      w_.now += 1500ms;
    }
  }

  // Once all is calm and pods end, every pod that can ever run does.
  void drain() {
    w_.stalls = [] { return false; };
    w_.passes = [](auto&, auto&) { return true; };
    while (w_.pass(w_.stalled)) check_cards(w_);
    for (auto& [uid, pod] : w_.pods) w_.write(pod);
    for (int round = 0; round < 100 && !w_.pods.empty(); ++round) {
      w_.settle(3s);
      check_cards(w_);
      for (const auto& [uid, pod] : std::map(w_.pods)) {
        const bool lacks_mate =
            pod.request.gang_size > 1 && !(w_.pods.contains(pod.request.gang + "-0") &&
                                           w_.pods.contains(pod.request.gang + "-1"));
        if (!pod.node.empty() || lacks_mate) w_.remove(uid);
      }
    }
    w_.settle(1s);
    for (const auto& [uid, pod] : w_.pods) ADD_FAILURE() << uid << " " << w_.why(uid);
    EXPECT_EQ(w_.planner->mirror().book()->ledger().size(), w_.pods.size());
    EXPECT_THAT(w_.nodes["mig"].wanted, testing::AnyOf("", "[]"));
  }

  std::mt19937_64 random_;
  World w_{{make_node("a", 2), make_node("b", 2), make_node("mig", 1, true)},
           {make_tenant("ads", 3), make_tenant("lab", 1, kLabLimit)}};
  int made_ = 0;
  int ticks_ = 0;
};

TEST(PlannerProperty, NoCardIsDoubleBookedAndNoPodIsLost) {
  const auto setting = [](const char* name, uint64_t usual) {
    const char* text = std::getenv(name);
    return text ? std::stoull(text) : usual;
  };
  const uint64_t first = setting("RATEIO_SEED", 1);
  const uint64_t seeds = std::getenv("RATEIO_SEED") ? 1 : setting("RATEIO_TEST_SEEDS", 100);
  size_t bindings = 0;
  for (uint64_t seed = first; seed < first + seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE("RATEIO_SEED=" + std::to_string(seed));
    History history(seed);
    history.run();
    bindings += history.bindings;
  }
  EXPECT_TRUE(HasFailure() || bindings > 5 * seeds);
}

}  // namespace
}  // namespace rateio::kube::world::property_test
