#include "kube/scheduler/calls.h"
#include "kube/scheduler/lease.h"
#include "kube/scheduler/vetting.h"
#include "kube/scheduler/world_test.h"

namespace rateio::kube::world::parts_test {
namespace {

Json lease(std::string_view holder, std::string_view renewed, std::string_view acquired = "1") {
  return object({{"spec", object({{"holderIdentity", holder},
                                  {"renewTime", renewed},
                                  {"acquireTime", acquired},
                                  {"leaseDurationSeconds", 10}})}});
}

TEST(Leadership, NeedsARenewalAndEndsBeforeAnotherCouldBegin) {
  Leadership leadership("host");
  const auto read = [&](const Json& json, Duration at) {
    leadership.read(json, Time(at));
    return leadership.term(Time(at));
  };
  EXPECT_EQ(read(lease("host_x", "a"), 100s), "");
  EXPECT_EQ(read(lease("host_x", "a"), 101s), "");
  const std::string term = read(lease("host_x", "b"), 102s);
  EXPECT_NE(term, "");
  EXPECT_EQ(read(lease("host_x", "b"), 109s), term);
  EXPECT_EQ(read(lease("host_x", "b"), 110s), "");
  // The renewal may be as old as the reading before.
  EXPECT_EQ(read(lease("host_x", "c"), 130s), "");
  EXPECT_EQ(read(lease("host_x", "d"), 131s), term);
  EXPECT_THAT(read(lease("host_x", "e", "2"), 132s),
              testing::AllOf(testing::Ne(""), testing::Ne(term)));
  EXPECT_EQ(read(lease("host2_x", "f"), 133s), "");
}

TEST(Roster, NamesWhatIsWrongWithEachTenant) {
  std::vector<TenantObject> tenants{make_tenant("org", 4), make_tenant("ads", 1),
                                    make_tenant("lab"), make_tenant("loop"), make_tenant("web")};
  tenants[1].parent = "org";
  tenants[2].namespaces = {"ads", "lab"};
  tenants[3].parent = "loop";
  tenants[4].classes = {Class::kExperiment};
  std::vector<const TenantObject*> all;
  all.reserve(tenants.size());
  for (const TenantObject& tenant : tenants) all.push_back(&tenant);
  const Roster roster(all);
  EXPECT_EQ(roster.tenant_of("ads"), roster.id_of("ads").value());
  EXPECT_EQ(roster.tenant_of("lab"), roster.id_of("lab").value());
  EXPECT_EQ(roster.specs()[index_of(*roster.id_of("ads"))].parent, roster.id_of("org"));
  EXPECT_THAT(roster.problem_of("org"), HasSubstr("both namespaces and tenants"));
  EXPECT_THAT(roster.problem_of("lab"), HasSubstr("which tenant \"ads\" had first"));
  EXPECT_THAT(roster.problem_of("loop"), HasSubstr("missing, faulty or under it"));
  EXPECT_THAT(roster.tenant_of("new").error().message, HasSubstr("belongs to no tenant"));
  EXPECT_EQ(roster.class_for(*roster.id_of("web"), {}), Class::kExperiment);
  EXPECT_FALSE(roster.class_for(*roster.id_of("web"), Class::kOnline));
}

TEST(Vetting, RefusesOnlyWhatCouldNeverRun) {
  const std::vector nodes{make_node("n", 2)};
  const std::vector tenants{make_tenant("ads", 0, 1), make_tenant("lab")};
  const auto verdict = [&](const Request& request, const char* space, bool admits = false) {
    const Result<> checked =
        Vetting(nodes, tenants, {.admits_impossible = admits}).check(space, request);
    return checked ? "admitted" : checked.error().message;
  };
  Request pair = asking(0);
  pair.parts.push_back(pair.parts[0]);
  Request choosy = asking(1);
  choosy.models = {"!L4"};
  EXPECT_EQ(verdict(asking(24, "g", 2), "ads"), "admitted");
  EXPECT_EQ(verdict(pair, "lab"), "admitted");
  EXPECT_THAT(verdict(pair, "ads", true), HasSubstr("ads has a limit of 1 card"));
  EXPECT_THAT(verdict(asking(25), "lab"), HasSubstr("the largest has 24 GiB"));
  EXPECT_EQ(verdict(asking(25), "lab", true), "admitted");
  EXPECT_THAT(verdict(choosy, "lab"), HasSubstr("there is no such card"));
}

TEST(Rules, AreRefusedWithTheLineAndTheBound) {
  EXPECT_EQ(parse_rules("Bind_Timeout: 30s\nmin_run: off", "f")->bind_timeout, 30s);
  EXPECT_THAT(parse_rules("min_run: 0", "f").error().message,
              HasSubstr("f:1: min_run: must be at least 1s"));
  EXPECT_THAT(parse_rules("bind_timeout: 1h", "f").error().message, HasSubstr("from 1s to 5m"));
}

TEST(Orders, OnlyThePodsOwnAbsenceMeansThatItIsGone) {
  const PodName pod{"ads", "a", "uid"};
  const Json own = object({{"details", object({{"kind", "pods"}, {"name", "a"}})}});
  EXPECT_EQ(outcome_of({404, own}, pod).kind, Outcome::Kind::kGone);
  EXPECT_EQ(outcome_of({404}, pod).kind, Outcome::Kind::kRefused);
  EXPECT_EQ(outcome_of({504}, pod).kind, Outcome::Kind::kUnsure);
}

TEST(Orders, ABudgetIsCheckedAgainstAllVictimsTogether) {
  const TextMap web{{"app", "web"}};
  Eviction eviction{
      {{{"ads", "a"}, web}, {{"lab", "b"}, web}, {{"ads", "c"}}, {{"ads", "d"}, web}}};
  const auto beyond = [&](int allowed) {
    const std::vector budgets{object(
        {{"metadata", object({{"namespace", "ads"}, {"name", "web"}})},
         {"spec", object({{"selector", object({{"matchLabels", object({{"app", "web"}})}})}})},
         {"status", object({{"disruptionsAllowed", allowed}})}})};
    return beyond_budgets(eviction, budgets);
  };
  EXPECT_THAT(beyond(1),
              testing::ElementsAre(testing::Pair(3, HasSubstr("allows 1 evictions, and 2"))));
  EXPECT_TRUE(beyond(2).empty());
  eviction.victims[0].is_healthy = false;
  EXPECT_TRUE(beyond(1).empty());
}

}  // namespace
}  // namespace rateio::kube::world::parts_test
