// A scheduler with a clock, whose pods go by name.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cluster/least_waste.h"
#include "cluster/scheduler.h"

namespace rateio::cluster {

using namespace std::chrono_literals;
using testing::HasSubstr;

inline constexpr uint32_t kGib = 1024;
inline constexpr TenantId kAds{0};
inline constexpr TenantId kLab{1};
inline constexpr TenantId kWeb{2};

inline CardSpec mig_card(std::string_view name = "A100-40GB") {
  const CardModel model = find_card_model(name).value();
  return {std::string(name), static_cast<uint32_t>(model.memory.count >> 20), model.profiles};
}

inline NodeSpec host(size_t cards, const CardSpec& card = {"L4", 24 * kGib}) {
  return {.cpu_milli = 32'000, .host_mib = 128 * kGib, .cards = std::vector(cards, card)};
}

inline Ask whole(uint32_t cards, uint32_t cpus = 0) {
  return {.cpu_milli = cpus * 1000, .cards = cards};
}
inline Ask gib(uint32_t size) { return {.cards = 1, .card_mib = size * kGib}; }
inline Ask instance(std::string profile) { return {.cards = 1, .profile = std::move(profile)}; }

inline std::shared_ptr<const std::vector<NodeId>> only_node(uint32_t node) {
  return std::make_shared<const std::vector<NodeId>>(1, NodeId{node});
}

inline Quota guarantee(size_t cards, std::string model = "") {
  return {.model = std::move(model), .guarantee = kOneCard * cards};
}
inline Quota limit(size_t cards, std::string model = "") {
  return {.model = std::move(model), .limit = kOneCard * cards};
}

inline std::vector<TenantSpec> tenants(std::vector<Quota> ads = {}, std::vector<Quota> lab = {}) {
  return {{.name = "ads", .quotas = std::move(ads)},
          {.name = "lab", .quotas = std::move(lab)},
          {.name = "web"}};
}

inline Scheduler make_scheduler(std::vector<NodeSpec> nodes, std::vector<TenantSpec> specs,
                                Rules rules) {
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i].name = "node-" + std::to_string(i);
  const Fleet fleet = Fleet::make(std::move(nodes)).value();
  return {fleet, Tenants::make(std::move(specs), fleet.models()).value(), std::move(rules),
          std::make_unique<LeastWaste>(fleet)};
}

class Scenario {
 public:
  explicit Scenario(std::vector<NodeSpec> nodes, std::vector<TenantSpec> specs = tenants(),
                    Rules rules = {})
      : scheduler(make_scheduler(std::move(nodes), std::move(specs), std::move(rules))) {}

  // Gives the pod a name and an id of its own.
  Pod named(const std::string& name, Pod pod) {
    pod.name = name;
    pod.id = PodId{names_.size()};
    names_.push_back(name);
    return pod;
  }
  PodId id(const std::string& name) const {
    return PodId(std::ranges::find(names_, name) - names_.begin());
  }

  void submit(const std::string& name, Pod pod) {
    const Result<> result = scheduler.submit(named(name, std::move(pod)), now);
    EXPECT_TRUE(result) << result.error().message;
  }
  // Its pods are called `name`0, `name`1 and so on.
  void submit_gang(const std::string& name, uint32_t size, Pod pod) {
    pod.gang = name;
    pod.gang_size = size;
    for (uint32_t i = 0; i < size; ++i) submit(name + std::to_string(i), pod);
  }
  // Submits it and decides.
  std::string offer(const std::string& name, Pod pod) {
    submit(name, std::move(pod));
    return decide();
  }
  // The same, for a pod that must start at once.
  Placement run(const std::string& name, Pod pod) {
    EXPECT_EQ(offer(name, std::move(pod)), "+" + name) << why(name);
    return place(name);
  }
  // Ends it and decides.
  std::string end(const std::string& name) {
    scheduler.end(id(name));
    return decide();
  }

  // "-a +b" where a is evicted and then b starts.
  std::string decide(Duration later = {}) {
    now += later;
    std::string text;
    for (const Action& action : scheduler.decide(now)) {
      if (const auto* start = std::get_if<Start>(&action)) {
        places_[start->pod] = start->placement;
        text += " +" + names_[index_of(start->pod)];
      } else {
        last_evict = std::get<Evict>(action);
        text += " -" + names_[index_of(last_evict.pod)];
      }
    }
    return text.empty() ? text : text.substr(1);
  }

  const Placement& place(const std::string& name) { return places_[id(name)]; }
  size_t node(const std::string& name) { return index_of(place(name).node); }
  // "cards: needs ...".
  std::string why(const std::string& name) {
    const Reason reason = scheduler.why(id(name), now);
    return std::string(to_string(reason.blocker)) + ": " + reason.text;
  }

  Scheduler scheduler;
  Time now;
  Evict last_evict;

 private:
  std::vector<std::string> names_;
  std::map<PodId, Placement> places_;
};

}  // namespace rateio::cluster
