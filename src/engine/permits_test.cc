#include "engine/permits.h"

#include <gmock/gmock.h>

#include "config/triton/options.h"

namespace rateio::engine::permits_test {
namespace {

using config::Model;
using config::Tenant;
using testing::ElementsAre;
using testing::HasSubstr;
using Ids = std::vector<DeviceId>;

constexpr DeviceId kGpu0{0};
constexpr DeviceId kGpu1{1};
constexpr DeviceId kGpu2{2};

Result<Permits> permit(std::vector<Tenant> tenants, std::vector<Model> models = {{.name = "m"}}) {
  return permit_devices({.tenants = std::move(tenants), .models = std::move(models)},
                        {{.name = "gpu0", .cuda_index = 0},
                         {.name = "gpu1", .cuda_index = 1},
                         {.name = "gpu2", .cuda_index = 2}});
}

std::string refusal(std::vector<Tenant> tenants, std::vector<Model> models = {{.name = "m"}}) {
  return permit(std::move(tenants), std::move(models)).error_or(Error{}).message;
}

TEST(Permits, NoListMeansEveryDevice) {
  const Permits permits =
      permit({{.name = "a"}, {.name = "b", .devices = {"gpu2", "gpu0"}}}).value();
  EXPECT_THAT(permits.tenants, ElementsAre(Ids{kGpu0, kGpu1, kGpu2}, Ids{kGpu0, kGpu2}));
  EXPECT_THAT(permits.models, ElementsAre(Ids{kGpu0, kGpu1, kGpu2}));
}

TEST(Permits, ADedicatedTenantTakesTheLastDeviceThatNobodyNames) {
  const Permits permits =
      permit({{.name = "a", .dedicated = true}, {.name = "b", .devices = {"gpu2"}}, {.name = "c"}})
          .value();
  EXPECT_THAT(permits.tenants, ElementsAre(Ids{kGpu1}, Ids{kGpu2}, Ids{kGpu0, kGpu2}));
}

TEST(Permits, ADedicatedTenantTakesADeviceThatSuitsTheModels) {
  const std::vector<Tenant> tenants{{.name = "a", .dedicated = true}, {.name = "b"}};
  EXPECT_EQ(permit(tenants, {{.tenants = {"a"}, .devices = {"gpu0"}}})->tenants[0], Ids{kGpu0});
  EXPECT_EQ(permit(tenants, {{.tenants = {"b"}, .devices = {"gpu2"}}})->tenants[0], Ids{kGpu1});
}

TEST(Permits, AModelStaysOffDevicesThatNoneOfItsTenantsHas) {
  const Permits permits =
      permit({{.name = "a", .dedicated = true, .devices = {"gpu0"}}, {.name = "b"}},
             {{.tenants = {"a"}}, {.tenants = {"b"}}})
          .value();
  EXPECT_THAT(permits.models, ElementsAre(Ids{kGpu0}, Ids{kGpu1, kGpu2}));
}

TEST(Permits, InstanceGroupsChooseAmongTheDevicesThatThereAre) {
  const auto places = [](config::Preference preference, std::vector<std::string> listed = {},
                         std::vector<Tenant> tenants = {{.name = "a"}}) {
    Model model{.devices = std::move(listed), .triton = config::TritonConfig{}};
    model.triton->options = std::make_shared<config::TritonOptions>(
        config::TritonOptions{.preference = std::move(preference)});
    return permit(std::move(tenants), {model}).value().models.at(0);
  };
  const config::Preference second{.cards = true, .gpus = {1}};
  EXPECT_EQ(places(second), Ids{kGpu1});
  EXPECT_EQ(places(second, {"gpu1", "gpu2"}), (Ids{kGpu1, kGpu2}));
  EXPECT_EQ(places(second, {}, {{.name = "a"}, {.name = "b", .devices = {"gpu0"}}}),
            (Ids{kGpu0, kGpu1}));
  EXPECT_EQ(places({.cores = true}).size(), 3);
  EXPECT_EQ(places({.cards = true, .gpus = {7}}).size(), 3);
}

Model chat_on(std::vector<std::string> devices, std::vector<std::string> tenants = {}) {
  return {.name = "chat",
          .tenants = std::move(tenants),
          .devices = std::move(devices),
          .language = config::Language{}};
}

TEST(Permits, OnlyALanguageModelThatListsSeveralCardsIsSharded) {
  const Permits permits =
      permit({{.name = "a"}},
             {chat_on({"gpu2", "gpu1", "gpu0"}), chat_on({}), {.devices = {"gpu0", "gpu1"}}})
          .value();
  EXPECT_THAT(permits.models, ElementsAre(Ids{kGpu2}, Ids{kGpu0, kGpu1, kGpu2}, Ids{kGpu0, kGpu1}));
  EXPECT_THAT(permits.wings, ElementsAre(Ids{kGpu1, kGpu0}, Ids{}, Ids{}));

  const Permits mixed =
      permit_devices({.tenants = {{.name = "a"}}, .models = {chat_on({"gpu0", "cpu0"})}},
                     {{.name = "gpu0", .cuda_index = 0}, {.name = "cpu0"}})
          .value();
  EXPECT_EQ(mixed.models[0].size(), 2);
  EXPECT_EQ(mixed.wings[0], Ids{});
}

TEST(Permits, EachTenantOfAShardedModelNeedsAllItsCards) {
  EXPECT_THAT(refusal({{.name = "a", .devices = {"gpu0"}}}, {chat_on({"gpu0", "gpu1"})}),
              HasSubstr(R"(sharded over "gpu0", "gpu1", but the tenant may not run on "gpu1")"));
  EXPECT_EQ(
      permit({{.name = "a", .dedicated = true}, {.name = "b"}}, {chat_on({"gpu1", "gpu2"}, {"b"})})
          ->tenants[0],
      Ids{kGpu0});
}

TEST(Permits, EachConflictIsNamed) {
  const Tenant owner{.name = "a", .dedicated = true, .devices = {"gpu0"}};
  const Tenant owner_of_all{.name = "a", .dedicated = true, .devices = {"gpu0", "gpu1", "gpu2"}};
  EXPECT_THAT(refusal({{.name = "a", .devices = {"GPU1"}}}), HasSubstr(R"(did you mean "gpu1")"));
  EXPECT_THAT(refusal({owner}, {{.name = "m", .devices = {"x"}}}),
              HasSubstr(R"(model "m" lists the unknown device "x")"));
  EXPECT_THAT(refusal({owner, {.name = "b", .dedicated = true, .devices = {"gpu0"}}}),
              HasSubstr(R"("a" and "b" are both dedicated, and both list "gpu0")"));
  EXPECT_THAT(refusal({{.name = "b", .devices = {"gpu0"}}, owner}),
              HasSubstr(R"(tenant "b" lists "gpu0", which tenant "a" has to itself)"));
  EXPECT_THAT(refusal({owner_of_all, {.name = "b"}}), HasSubstr(R"(left for tenant "b")"));
  EXPECT_THAT(refusal({owner_of_all, {.name = "b", .dedicated = true}}),
              HasSubstr(R"(tenant "b" is dedicated, but)"));
  EXPECT_THAT(refusal({owner, {.name = "b"}}, {{.name = "m", .devices = {"gpu0"}}}),
              HasSubstr(R"(tenant "b" may use model "m", but)"));
}

}  // namespace
}  // namespace rateio::engine::permits_test
