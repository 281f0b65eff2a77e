#include <gtest/gtest.h>

#include "wire/json.h"

namespace rateio::wire::json_tree_test {
namespace {

// As it is written back, or else the error.
std::string reprinted(std::string_view text) {
  const Result<Json> json = parse_json(text);
  return json ? to_string(*json) : json.error().message;
}

TEST(JsonTree, KeepsTheOrderOfMembersAndTheLastOfARepeatedName) {
  EXPECT_EQ(reprinted(R"( {"b": 1, "a": [true, null, {}], "b": "last"} )"),
            R"({"b":"last","a":[true,null,{}]})");
}

TEST(JsonTree, FindsMembersOnlyInObjects) {
  const Json json = parse_json(R"({"a": [1], "b": null})").value();
  EXPECT_EQ(type_name(*json.find("a")), "an array");
  EXPECT_TRUE(json.find("b")->is_null());
  EXPECT_EQ(json.find("c"), nullptr);
  EXPECT_EQ(json.find("a")->find("a"), nullptr);
}

TEST(JsonTree, DecodesEscapesAndWritesOnlyThoseThatItMust) {
  const Json json = parse_json(R"("\u00e9\ud83d\ude00\u0000\"\\\/")").value();
  EXPECT_EQ(*json.as<std::string>(), std::string("é😀") + '\0' + "\"\\/");
  EXPECT_EQ(to_string(json), R"("é😀\u0000\"\\/")");
}

TEST(JsonTree, TellsWholeNumbersFromOthers) {
  EXPECT_EQ(reprinted("[9223372036854775807, -9223372036854775808, 1.0, 1e2, 0.1, 1e300]"),
            "[9223372036854775807,-9223372036854775808,1.0,100.0,0.1,1e+300]");
}

TEST(JsonTree, ReadsWholeNumbersBeyond64BitsAsDoubles) {
  for (const std::string text : {"9223372036854775808", "18446744073709551616",
                                 "-9223372036854775809", "123456789012345678901234567890"}) {
    EXPECT_EQ(parse_json(text), Json{std::stod(text)}) << text;
    EXPECT_EQ(parse_json("[" + text + ",1]"),
              (Json{Json::Array{Json{std::stod(text)}, Json{int64_t{1}}}}));
  }
  EXPECT_EQ(reprinted(R"(["\"20000000000000000000", 20000000000000000000])"),
            R"(["\"20000000000000000000",2e+19])");
}

TEST(JsonTree, RefusesWhatIsNotJson) {
  for (const std::string& text : std::vector<std::string>{
           "", " ", "{", "[1,]", "1 2", "NaN", "1e999", "01", std::string(400, '9'), "\"\xFF\"",
           R"("\ud800")", "\"\n\"", "[123456789012345678901234567890x]",
           "[0123456789012345678901234567890]"}) {
    EXPECT_TRUE(reprinted(text).starts_with("it is not valid JSON: ")) << text;
  }
}

TEST(JsonTree, SkipsAByteOrderMark) { EXPECT_EQ(reprinted("\xEF\xBB\xBF[]"), "[]"); }

TEST(JsonTree, NestsToItsLimitAndNoFurther) {
  const auto nested = [](size_t depth, const std::string& inside) {
    return std::string(depth, '[') + inside + std::string(depth, ']');
  };
  for (const std::string inside : {"", "1"}) {
    EXPECT_EQ(reprinted(nested(kDeepestJson, inside)), nested(kDeepestJson, inside));
    for (const size_t depth : {kDeepestJson + 1, size_t{100'000}}) {
      EXPECT_EQ(reprinted(nested(depth, inside)), "the JSON is nested deeper than the limit of 64");
    }
  }
}

TEST(JsonTree, RefusesTooManyValues) {
  std::string text = "[0";
  for (size_t i = 1; i < kMostJsonValues; ++i) text += ",0";
  const Result<Json> json = parse_json(text + "]");
  ASSERT_FALSE(json);
  EXPECT_EQ(json.error().code, Code::kTooLarge);
}

}  // namespace
}  // namespace rateio::wire::json_tree_test
