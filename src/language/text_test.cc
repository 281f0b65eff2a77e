#include <gtest/gtest.h>

#include <random>

#include "base/text.h"
#include "language/control_text.h"
#include "language/slots.h"
#include "language/stop_scanner.h"

namespace rateio::language::text_test {
namespace {

std::string scan(std::vector<std::string> stops, std::string_view bytes, size_t step) {
  StopScanner scanner(std::move(stops));
  std::string text;
  for (size_t at = 0; at < bytes.size() && !scanner.has_stopped(); at += step) {
    const std::string piece = scanner.add(bytes.substr(at, step));
    EXPECT_TRUE(is_utf8(piece));
    text += piece;
  }
  return scanner.has_stopped() ? text : text + scanner.finish();
}

TEST(StopScanner, HoldsBackOnlyWhatMayBeAStopOrAnUnfinishedCharacter) {
  StopScanner scanner({"END"});
  EXPECT_EQ(scanner.add("the EN"), "the ");
  EXPECT_EQ(scanner.add("D"), "");
  EXPECT_TRUE(scanner.has_stopped());

  scanner = StopScanner({"END"});
  EXPECT_EQ(scanner.add("EN"), "");
  EXPECT_EQ(scanner.add("ding \xE2\x82"), "ENding ");
  EXPECT_EQ(scanner.add("\xAC E"), "€ ");
  EXPECT_EQ(scanner.finish(), "E");
}

TEST(StopScanner, ReplacesWhatIsNoCharacter) {
  EXPECT_EQ(scan({}, "a\xFF!\xE2\x82!\xED\xA0\xF0", 1), "a\uFFFD!\uFFFD!\uFFFD\uFFFD\uFFFD");
}

TEST(StopScanner, GivesTheSameTextHoweverTheBytesAreCut) {
  for (uint32_t seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    std::string bytes;
    for (int i = 0; i < 24; ++i) bytes += "abc\xE2\x82\xAC"[random() % 6];
    const std::vector<std::string> stops{"abab", "ba€", "cabc", "bcc"};
    const std::string whole = scan(stops, bytes, bytes.size());
    for (const std::string& stop : stops) EXPECT_FALSE(whole.contains(stop)) << "seed " << seed;
    for (const size_t step : {1, 2, 3})
      EXPECT_EQ(scan(stops, bytes, step), whole) << "seed " << seed;
  }
}

// With "#" and its number for each control token.
std::string shown(const ControlText& controls, std::string_view prompt) {
  std::string text;
  for (const auto& [plain, control] : controls.split(prompt)) {
    text += plain + (control ? "#" + std::to_string(*control) : "");
  }
  return text;
}

std::string typed(const ControlText& controls, std::string text) {
  wire::Json json{std::move(text)};
  controls.mark(json);
  return *json.as<std::string>();
}

TEST(ControlText, OnlyATemplatesControlTokensCount) {
  const ControlText controls(
      {{"<end>", 1}, {"<end>>", 2}, {"<end>a>", 3}, {"§", 4}, {"<s>", 5, true, true}});
  EXPECT_EQ(shown(controls, "a<end>b<end>><end>a§ <s> c"), "a#1b#2#1a#4#5c");
  for (const std::string text : {"<end>", "<<end>>§", "\uFDD0<end>", "\uFDD0\uFDD1", " <s> "}) {
    EXPECT_EQ(shown(controls, typed(controls, text) + "<end>"), text + "#1");
  }
  EXPECT_EQ(shown(controls, std::string(trim(typed(controls, "x<en \n"))) + typed(controls, "d>")),
            "x<end>");
}

TEST(ControlText, MarksNamesAndNestedStrings) {
  const ControlText controls({{"<end>", 1}});
  wire::Json json = wire::parse_json(R"({"<end>":[{"a":"<end>"}]})").value();
  const std::string before = to_string(json);
  controls.mark(json);
  EXPECT_EQ(shown(controls, to_string(json)), before);
}

constexpr TenantId kOne{1};
constexpr TenantId kTwo{2};

uint32_t run(Slots& slots, TenantId tenant, const std::vector<Token>& prompt) {
  const Slots::Opening opening =
      slots.open(tenant, prompt, [](uint32_t, uint32_t) { return true; }).value();
  slots.make_room(prompt.size() - opening.reused);
  slots.append(opening.slot, std::span(prompt).subspan(opening.reused));
  slots.close(opening.slot, true);
  return opening.reused;
}

TEST(Slots, APrefixIsReusedWithinATenantAndNeverAcross) {
  Slots slots(4, 100, 100);
  EXPECT_EQ(run(slots, kOne, {1, 2, 3, 4, 5, 6}), 0);
  EXPECT_EQ(run(slots, kTwo, {1, 2, 3, 4, 5, 6}), 0);
  EXPECT_EQ(run(slots, kOne, {1, 2, 9}), 2);
  EXPECT_EQ(run(slots, kOne, {1, 2, 3, 4, 5, 6, 7}), 6);
}

TEST(Slots, WhatIsKeptGivesWayToLiveSequencesOldestFirst) {
  Slots slots(4, 10, 100);
  run(slots, kOne, {1, 1, 1, 1});
  run(slots, kOne, {2, 2, 2, 2});
  run(slots, kOne, {3, 3, 3, 3});
  EXPECT_EQ(run(slots, kOne, {2, 2, 2, 2}), 4);
  EXPECT_EQ(run(slots, kOne, {1, 1, 1, 1}), 0);
}

TEST(Slots, AFloodOfSmallRequestsTakesOnlyItsOwnTenantsSlots) {
  Slots slots(3, 100, 100);
  run(slots, kOne, {1, 1});
  for (Token token = 2; token < 9; ++token) run(slots, kTwo, {token});
  EXPECT_EQ(run(slots, kOne, {1, 1}), 2);
}

TEST(Slots, APrefixThatHasLeftItsWindowIsNotReused) {
  Slots slots(2, 100, 100);
  run(slots, kOne, {1, 2, 3});
  EXPECT_EQ(slots.open(kOne, {{1, 2}}, [](uint32_t, uint32_t) { return false; })->reused, 0);
}

TEST(Slots, OfATenantsEarlierSequencesOnlyLongOnesStay) {
  Slots slots(8, 100, 100, 3);
  run(slots, kOne, {1, 1, 1});
  run(slots, kOne, {2, 2});
  run(slots, kOne, {3, 3});
  EXPECT_EQ(run(slots, kOne, {1, 1, 1}), 3);
  EXPECT_EQ(run(slots, kOne, {2, 2}), 0);
}

TEST(Slots, EachTenantKeepsItsLatestBeyondTheLimit) {
  Slots slots(8, 100, 0);
  run(slots, kOne, {1, 1});
  run(slots, kOne, {2, 2});
  run(slots, kTwo, {3, 3});
  EXPECT_EQ(run(slots, kOne, {2, 2}), 2);
  EXPECT_EQ(run(slots, kOne, {1, 1}), 0);
}

}  // namespace
}  // namespace rateio::language::text_test
