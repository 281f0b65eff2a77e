#include "telemetry/departures.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "telemetry/memory_metrics.h"
#include "telemetry/token_metrics.h"
#include "telemetry/upstream_metrics.h"

namespace rateio::telemetry::departures_test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Not;

constexpr Time kStart(100s);
constexpr Time kDue = kStart + kSeriesOutlastTheirName;
constexpr ModelId kOldModel{1};
constexpr TenantId kOldTenant{1};

class Departing : public testing::Test {
 public:
  void rename(Time at) {
    memory.rename(names);
    tokens.rename(names);
    metrics.rename(names, at);
  }

  void set_left(bool has_left, Time at) {
    names.models[1].has_left = names.models[1].is_retired = names.tenants[1].has_left = has_left;
    rename(at);
  }

  // Every series that a pair can have.
  void use(ModelId model, TenantId tenant) {
    metrics.begin(model, tenant);
    metrics.finish(model, tenant, {});
    metrics.add_waiting(TenantId{}, tenant, 1s);
    metrics.count_over_quota(tenant, "memory");
    metrics.count_overtaken(model);
    memory.count_load(model, DeviceId{}, "file", 1s, Bytes{1}, 1);
    memory.count_unload(model, DeviceId{}, "idle");
    memory.count_restart(tenant);
    tokens.count(model, tenant, {.input = 1, .gap = 1s, .next_token_slo = 1s});
    CacheUse cache{.model = model};
    cache.by_tenant[tenant].cells = 1;
    tokens.update({&cache, 1});
    upstream.charge({model, tenant, names.models[index_of(model)].name, 1,
                     names.tenants[index_of(tenant)].name, "far"},
                    1s);
  }

  std::string scrape(Time at) {
    tokens.update({});
    memory.update({.tenants = std::vector<Bytes>(names.tenants.size()),
                   .is_ready = std::vector<bool>(names.models.size())});
    return metrics.scrape({}, at);
  }

  Names names{{{"kept", 1, 1s}, {"old-model", 1, 1s}}, {{"team"}, {"old-team"}}, {{"cpu0"}}};
  Metrics metrics{names};
  MemoryMetrics memory{metrics, names};
  TokenMetrics tokens{metrics, names};
  UpstreamMetrics upstream{metrics};
};

TEST_F(Departing, SeriesOutlastTheirNamesByFiveMinutesAndOthersStay) {
  use(ModelId{}, TenantId{});
  use(kOldModel, TenantId{});
  use(ModelId{}, kOldTenant);
  set_left(true, kStart);
  scrape(kDue - 1s);
  EXPECT_THAT(scrape(kDue), testing::AllOf(HasSubstr("old-model"), HasSubstr("old-team")));
  const std::string after = scrape(kDue);
  EXPECT_THAT(after, Not(HasSubstr("old-")));
  EXPECT_THAT(after, HasSubstr(R"(model="kept",outcome="ok",tenant="team",version="1"} 1)"));
}

TEST_F(Departing, AReloadDropsThemWhereNobodyScrapes) {
  use(kOldModel, kOldTenant);
  set_left(true, kStart);
  rename(kDue);
  EXPECT_THAT(scrape(kDue), Not(HasSubstr("old-")));
}

TEST_F(Departing, ANameThatComesBackCountsOnOrFromZero) {
  const std::string series = R"(model="old-model",outcome="ok",tenant="old-team",version="1"} )";
  use(kOldModel, kOldTenant);
  set_left(true, kStart);
  set_left(false, kDue - 1s);
  use(kOldModel, kOldTenant);
  rename(kDue);
  EXPECT_THAT(scrape(kDue), HasSubstr(series + "2"));

  set_left(true, kDue);
  rename(kDue + 1h);
  set_left(false, kDue + 1h);
  use(kOldModel, kOldTenant);
  const std::string again = scrape(kDue + 1h);
  EXPECT_THAT(again, HasSubstr(series + "1"));
  EXPECT_THAT(again, HasSubstr(R"(rateio_model_ready{model="old-model")"));
  EXPECT_THAT(again, HasSubstr(R"(rateio_upstream_seconds_total{model="old-model")"));
}

TEST_F(Departing, ARequestUnderWayKeepsItsSeries) {
  metrics.begin(kOldModel, kOldTenant);
  set_left(true, kStart);
  rename(kDue);
  metrics.finish(kOldModel, kOldTenant, {});
  rename(kDue + 1s);
  EXPECT_THAT(scrape(kDue + 1s), HasSubstr(R"(in_flight{model="old-model",tenant="old-team",)"
                                           R"(version="1"} 0)"));
  rename(kDue + kSeriesOutlastTheirName);
  EXPECT_THAT(scrape(kDue + kSeriesOutlastTheirName), Not(HasSubstr("old-")));
}

TEST_F(Departing, AModelWhoseFileWasReplacedHasNotLeft) {
  use(kOldModel, TenantId{});
  names.models.push_back(names.models[1]);
  set_left(true, kStart);
  rename(kDue);
  EXPECT_THAT(scrape(kDue), HasSubstr(R"(model="old-model",outcome="ok")"));
}

}  // namespace
}  // namespace rateio::telemetry::departures_test
