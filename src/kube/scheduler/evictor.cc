#include "kube/scheduler/evictor.h"

#include "net/url.h"

namespace rateio::kube {
namespace {

using enum Outcome::Kind;

std::map<size_t, std::string> check_budgets(Client& client, const Eviction& eviction,
                                            const std::stop_token& stop) {
  std::map<std::string, std::vector<size_t>> by_space;
  for (size_t i = 0; i < eviction.victims.size(); ++i) {
    by_space[eviction.victims[i].pod.space].push_back(i);
  }
  std::vector<Json> budgets;
  for (const auto& [space, victims] : by_space) {
    if (victims.size() < 2) continue;
    const Query query{"/apis/policy/v1/namespaces/" + net::percent_encode(space) +
                      "/poddisruptionbudgets"};
    const Result<> listed =
        client.list(query, [&](const Json& budget) { budgets.push_back(budget); }, stop);
    if (!listed) return {{victims.front(), listed.error().message}};
  }
  return beyond_budgets(eviction, budgets);
}

}  // namespace

std::vector<Outcome> evict(Client& client, const Eviction& eviction, const std::stop_token& stop) {
  std::vector<Outcome> outcomes(eviction.victims.size(), {kUntried});
  const std::map<size_t, std::string> beyond = check_budgets(client, eviction, stop);
  for (const auto& [index, why] : beyond) outcomes[index] = {kRefused, why};
  bool may_go = beyond.empty();
  for (const bool is_dry_run : {true, false}) {
    if (is_dry_run && outcomes.size() == 1) continue;
    for (size_t i = 0; i < outcomes.size() && may_go; ++i) {
      const Eviction::Victim& victim = eviction.victims[i];
      const Outcome outcome =
          outcome_of(client.call(eviction_call(victim, is_dry_run), stop), victim.pod);
      may_go = outcome.kind == kDone || outcome.kind == kGone;
      if (!is_dry_run || outcome.kind != kDone) outcomes[i] = outcome;
    }
  }
  return outcomes;
}

}  // namespace rateio::kube
