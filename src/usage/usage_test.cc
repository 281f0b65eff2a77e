#include <gmock/gmock.h>

#include <random>

#include "config/scratch_folder.h"
#include "usage/bill.h"
#include "usage/bookkeeper.h"
#include "usage/meter.h"

namespace rateio::usage::usage_test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

constexpr int64_t kOne = 1'000'000;

Moment at(std::string_view time) { return Calendar().parse_date(time)->from; }
Calendar in(std::string_view zone) { return Calendar::in(zone).value(); }

Tariff card(int64_t price, std::string name = "gpu") {
  return {std::move(name), Money{price * kOne}, 0.25, 2, Bytes{1000}};
}

Item by(std::string tenant, std::string model = "m", std::string device = "gpu") {
  return {std::move(tenant), std::move(model), 1, std::move(device)};
}

// A meter, and the latest revision of each of its pages.
struct Books {
  explicit Books(const std::vector<Tariff>& tariffs, int64_t first_id = 1)
      : meter(first_id, tariffs) {}

  void pass(Duration time, const Uses& used = {}, const Holdings& held = {}) {
    clock += time;
    for (const Page& page : meter.advance(clock, time, used, held)) pages[page.id] = page;
  }

  Bill bill(Grouping grouping, Calendar calendar = {}) const {
    std::multimap<Moment, Page> ordered;
    for (const auto& [id, page] : pages) ordered.emplace(page.start, page);
    Bill made(calendar, grouping);
    for (const auto& [start, page] : ordered) EXPECT_TRUE(made.add(0, page));
    return made;
  }

  // In millionths, by tenant. Idle cost has no name.
  std::map<std::string, int64_t> costs(int decimals = 6, bool spreads = false,
                                       Grouping grouping = {.tenant = true}) const {
    std::map<std::string, int64_t> found;
    for (const Line& line : bill(grouping).lines(decimals, spreads)) {
      EXPECT_GE(line.cost, line.idle_cost);
      EXPECT_GE(line.idle_cost, Money{});
      found[line.item.tenant] += line.cost.millionths;
    }
    return found;
  }

  Meter meter;
  Meter::WallTime clock = at("2026-03-10");
  std::map<int64_t, Page> pages;
};

TEST(Meter, ChargesForTimeAndForMemoryByTheFormula) {
  Books books({card(8)});
  books.pass(15min, {{by("busy"), {.device_time = 15min}}}, {{by("large"), 500}});
  // A quarter costs 2: half the lanes at 75%, and half the memory at 25%.
  EXPECT_THAT(books.costs(),
              ElementsAre(Pair("", kOne), Pair("busy", 750'000), Pair("large", 250'000)));
  EXPECT_THAT(books.costs(6, true), ElementsAre(Pair("busy", 1'500'000), Pair("large", 500'000)));
}

TEST(Meter, KeepsAmountsBelowAMillionthUntilTheyAddUp) {
  Books books({card(9)});
  for (int tick = 0; tick < 1000; ++tick) books.pass(250ms, {{by("a"), {.device_time = 100us}}});
  EXPECT_EQ(books.costs()["a"], 93);  // 9 / 3600 * 0.1 s * 75% / 2
}

TEST(Meter, BillsEachMomentAtThePriceThatItHad) {
  Books books({card(60)});
  books.pass(1min);
  books.meter.set_tariffs({card(600)});
  books.pass(2min);
  EXPECT_THAT(books.costs(), ElementsAre(Pair("", 21 * kOne)));
}

TEST(Meter, BillsALongRunInFullThoughItEndsJustAfterAPageBegins) {
  Books books({card(60)});
  books.pass(15min);
  books.pass(1s, {{by("a"), {.device_time = 8min}}});
  EXPECT_EQ(books.costs()["a"], kOne / 60);
  books.pass(10min);
  EXPECT_EQ(books.costs()["a"], 3 * kOne);
}

TEST(Meter, BillsAllOfADedicatedDeviceToItsTenant) {
  Tariff own = card(4);
  own.owner = "a";
  Books books({own, card(8, "other")});
  books.pass(1h, {{by("a"), {.device_time = 1min}}});
  EXPECT_THAT(books.costs(), ElementsAre(Pair("", 8 * kOne), Pair("a", 4 * kOne)));
}

TEST(SharedWeights, ArePartedEquallyByTenantAfterTheCellsInUse) {
  Holdings held;
  SharedWeights{Bytes{1000}, Bytes{400}, 100, {{by("b"), 50}}, {by("a"), by("a", "twin"), by("b")}}
      .add_to(held);
  EXPECT_THAT(held,
              ElementsAre(Pair(by("a"), 200), Pair(by("a", "twin"), 200), Pair(by("b"), 600)));
}

// Returns what the devices cost, in millionths.
double run_at_random(Books& books, std::mt19937_64& random) {
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  int64_t price = 3;
  double expected = 0;
  for (int tick = 0; tick < 60; ++tick) {
    if (below(10) == 0) books.clock += (below(200) - 100) * 1000s;
    if (below(10) == 0) books.meter.set_tariffs({card(price = below(50)), card(1, "cpu")});
    const Duration time = below(600'000) * 1ms;
    const Item item = by(std::string(1, static_cast<char>('a' + below(5))),
                         below(2) == 0 ? "m" : "n", below(2) == 0 ? "gpu" : "cpu");
    // At times more than the device has, of both.
    books.pass(time, {{item, {.device_time = time * below(5)}}},
               {{item, static_cast<double>(below(1500))}});
    expected += static_cast<double>((price + 1) * kOne) * to_seconds(time) / 3600;
  }
  return expected;
}

int64_t sum_of(const std::map<std::string, int64_t>& costs) {
  int64_t sum = 0;
  for (const auto& [tenant, cost] : costs) sum += cost;
  return sum;
}

TEST(Bill, AddsUpToTheDevicesInEveryGroupingWhateverTheClockAndThePricesDo) {
  for (uint64_t seed = 0; seed < 25; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937_64 random(seed);
    Books books({card(3), card(1, "cpu")});
    const double expected = run_at_random(books, random);
    const int64_t total = books.bill({}).total().millionths;
    EXPECT_NEAR(static_cast<double>(total), expected, 2.5);
    for (const auto& [id, page] : books.pages) {
      for (const Service& service : page.services) ASSERT_GE(page.idle_cost(service), Money{});
    }
    for (const bool spreads : {false, true}) {
      const auto exact = books.costs(6, spreads);
      const auto cents = books.costs(2, spreads);
      for (const auto& [tenant, cost] : cents) EXPECT_LT(std::abs(cost - exact.at(tenant)), 10'000);
      for (const Grouping grouping : {Grouping{.tenant = true, .model = true},
                                      {.hour = true, .tenant = true, .device = true},
                                      {.model = true},
                                      {.day = true}}) {
        const auto costs = books.costs(2, spreads, grouping);
        EXPECT_EQ(sum_of(costs), (total + 5000) / 10'000 * 10'000);
        EXPECT_TRUE(!grouping.tenant || costs == cents);
      }
    }
  }
}

TEST(Bill, SpreadsIdleCostOverEachDevicesUsersAndThatOfAnUnusedOneOverAll) {
  Books books({card(8), card(2, "cpu"), card(5, "unused")});
  books.pass(1h, {{by("a"), {.device_time = 1min}}, {by("b", "m", "cpu"), {.device_time = 9min}}});
  EXPECT_THAT(books.costs(2, true), ElementsAre(Pair("a", 12 * kOne), Pair("b", 3 * kOne)));
}

TEST(Bill, GivesDedicatedTenantsTheDevicesOfTheirBusiestQuarter) {
  Books books({card(4), card(8, "big")});
  books.pass(15min, {{by("wide"), {.device_time = 20min}},
                     {by("wide", "m", "big"), {.device_time = 20min}},
                     {by("hopper"), {.device_time = 2min}},
                     {by("hopper", "m", "big"), {.device_time = 1min}}});
  books.pass(45min);
  EXPECT_THAT(books.bill({}).dedicated_costs(),
              ElementsAre(Pair("hopper", Money{4 * kOne}), Pair("wide", Money{12 * kOne})));
}

std::vector<std::pair<std::string, int64_t>> hours_in(const Calendar& calendar, Moment from) {
  Books books({card(4)});
  books.clock = from;
  books.pass(2h);
  std::vector<std::pair<std::string, int64_t>> found;
  for (const Line& line : books.bill({.hour = true}, calendar).lines(0, false)) {
    found.emplace_back(calendar.time_name(line.start), line.cost.millionths / kOne);
  }
  return found;
}

TEST(Calendar, HasHoursThatAreOffsetOrRepeated) {
  EXPECT_THAT(hours_in(in("asia/kathmandu"), at("2026-01-31T18:00")),
              ElementsAre(Pair("2026-01-31T23:00+05:45", 1), Pair("2026-02-01T00:00+05:45", 4),
                          Pair("2026-02-01T01:00+05:45", 3)));
  EXPECT_THAT(hours_in(in("Europe/Berlin"), at("2025-10-26T00:00")),
              ElementsAre(Pair("2025-10-26T02:00+02:00", 4), Pair("2025-10-26T02:00+01:00", 4)));
}

TEST(Calendar, HasDaysThatAreShortOrLackAMidnight) {
  const Period day = in("America/Sao Paulo").parse_date("2018-11-04").value();
  EXPECT_EQ(day.from, at("2018-11-04T03:00"));
  EXPECT_EQ(day.to - day.from, 23h);
}

TEST(Calendar, ReadsMonthsAndTimesInItsOwnZoneUnlessTheyNameOne) {
  const Calendar india = in("Asia/Kolkata");
  const Period december{at("2025-11-30T18:30"), at("2025-12-31T18:30")};
  EXPECT_EQ(india.parse_month(" Last", at("2025-12-31T19:00")), december);
  EXPECT_EQ(india.parse_month("2025/12", {}), december);
  EXPECT_EQ(india.parse_date("2025-12-01 00:00")->from, december.from);
  EXPECT_EQ(india.parse_date("2025-11-30T18:30:00Z")->from, december.from);
  for (const char* text : {"", "01/02/2026", "2026-02-30", "12:00", "2026-13"}) {
    EXPECT_FALSE(india.parse_date(text)) << text;
    EXPECT_FALSE(india.parse_month(text, {})) << text;
  }
}

TEST(Budgets, WarnOnceThenRefuseUntilTheMonthTurns) {
  Budgets budgets(in("Asia/Kolkata"), "INR");
  const config::Tenant tenant{.name = "a", .quota = {.monthly_budget = Money{100 * kOne}}};
  std::vector<Budgets::Notice> notices;
  const auto review = [&](int64_t spent, std::string_view time) {
    budgets.put({.start = at("2026-01-31T18:15"), .uses = {{by("a"), {.cost = {spent * kOne}}}}});
    budgets.set_time(at(time));
    return budgets.review(tenant, notices);
  };
  EXPECT_EQ(review(79, "2026-01-31T18:20").level, Budgets::Level::kWithin);
  EXPECT_EQ(review(80, "2026-01-31T18:20").level, Budgets::Level::kNear);
  EXPECT_FALSE(review(99, "2026-01-31T18:20").refusal);
  const Error refusal = review(100, "2026-01-31T18:20").refusal.value();
  EXPECT_EQ(refusal.retry_after, 10min);
  EXPECT_THAT(refusal.message, HasSubstr("100.00 INR for 2026-01"));
  EXPECT_TRUE(review(101, "2026-01-31T18:29:59").refusal);
  EXPECT_FALSE(review(101, "2026-01-31T18:30").refusal);
  ASSERT_EQ(notices.size(), 3);
  EXPECT_EQ(notices[0].action + notices[1].action + notices[2].action,
            "budget.warnbudget.refusebudget.lift");
}

class Ledgers : public config::ScratchFolder {
 protected:
  void store(const std::string& name, const Books& books) const {
    std::vector<std::shared_ptr<const Page>> pages;
    pages.reserve(books.pages.size());
    for (const auto& [id, page] : books.pages) pages.push_back(std::make_shared<const Page>(page));
    ASSERT_TRUE(Ledger::open_to_write(folder / name, heading).value().write(pages));
  }

  std::map<int64_t, Page> merged(const std::vector<std::string>& names,
                                 Migrations migrations = released_migrations()) const {
    std::vector<Ledger> ledgers;
    ledgers.reserve(names.size());
    for (const std::string& name : names) {
      ledgers.push_back(Ledger::open_to_read(folder / name, migrations).value());
    }
    std::map<int64_t, Page> pages;
    EXPECT_TRUE(read_merged(ledgers, {}, [&](size_t, const Page& page) {
      EXPECT_TRUE(pages.emplace(page.id, page).second);
      return Result<>();
    }));
    return pages;
  }

  static std::vector<std::string_view> followed_by(std::string_view step) {
    std::vector steps(released_migrations().begin(), released_migrations().end());
    steps.push_back(step);
    return steps;
  }

  const Ledger::Heading heading{"USD", "UTC"};
  Books one{{card(4)}};
};

TEST_F(Ledgers, HoldAPageOnceHoweverOftenItIsWritten) {
  one.pass(20min, {{by("a'\"; --"), {1, 2, 3, 4, 5, 6s}}}, {{by("b"), 70}});
  store("a?b #%.db", one);
  store("a?b #%.db", one);
  EXPECT_EQ(merged({"a?b #%.db"}), one.pages);
}

TEST_F(Ledgers, CountWhatCopiesShareOnceAndWhatTheyAddedSinceToo) {
  one.pass(20min);
  store("original", one);
  store("clone", one);
  one.pass(20min, {{by("a"), {.requests = 1}}});
  store("original", one);
  Books other({card(4)}, 1000);
  other.pass(20min);
  store("clone", other);
  one.pages.merge(other.pages);
  EXPECT_EQ(merged({"clone", "original", "original"}), one.pages);
}

TEST_F(Ledgers, AreMigratedOnceByAServerAndInMemoryByAReader) {
  one.pass(1min, {{by("a"), {.requests = 3}}});
  store("old", one);
  const auto next = followed_by("UPDATE usage SET requests = 2 * requests");
  const auto requests = [](const auto& pages) { return pages.at(1).uses.at(by("a")).requests; };
  EXPECT_EQ(requests(merged({"old"}, next)), 6);
  EXPECT_EQ(requests(merged({"old"})), 3);

  ASSERT_TRUE(Ledger::open_to_write(folder / "old", heading, next));
  ASSERT_TRUE(Ledger::open_to_write(folder / "old", heading, next));
  EXPECT_EQ(requests(merged({"old"}, next)), 6);
  EXPECT_THAT(Ledger::open_to_write(folder / "old", heading).error().message, HasSubstr("newer"));
}

TEST_F(Ledgers, StayAsTheyWereWhenAMigrationFailsHalfway) {
  one.pass(1min, {{by("a"), {.requests = 3}}});
  store("old", one);
  EXPECT_FALSE(Ledger::open_to_write(folder / "old", heading,
                                     followed_by("DELETE FROM usage; DROP TABLE absent")));
  EXPECT_EQ(merged({"old"}), one.pages);
}

TEST_F(Ledgers, ChangeTheirCurrencyOnlyWhileNothingHasACost) {
  ASSERT_TRUE(Ledger::open_to_write(folder / "a", {"EUR", "UTC"}));
  one.pass(1min);
  store("a", one);
  EXPECT_EQ(Ledger::open_to_write(folder / "a", {"EUR", "UTC"}).error().code, Code::kInvalid);
}

TEST_F(Ledgers, GetTheLatestPagesThatWereHeldBackUpToTheLimit) {
  auto keeper =
      Bookkeeper::open({.file = folder / "later/ledger", .heading = heading, .most_rows = 20})
          .value();
  EXPECT_THAT(keeper->health().trouble, HasSubstr("later/ledger"));
  one.pass(22 * 15min);
  for (const auto& [id, page] : one.pages) keeper->put(page);
  std::filesystem::create_directory(folder / "later");
  keeper.reset();
  one.pages.erase(1);
  one.pages.erase(2);
  EXPECT_EQ(merged({"later/ledger"}), one.pages);
}

}  // namespace
}  // namespace rateio::usage::usage_test
