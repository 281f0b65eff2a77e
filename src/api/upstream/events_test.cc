#include "api/upstream/events.h"

#include <gtest/gtest.h>

#include "api/upstream/members.h"

namespace rateio::api::upstream::events_test {
namespace {

TEST(Members, KeepEveryByteOfTheValuesThatAreNotChanged) {
  auto members =
      Members::of(R"( {"a" : [1e400, {"model":"}\""}], "model":"x" ,"é\"":NaN} )").value();
  members.set("model", R"("y")");
  EXPECT_EQ(members.to_json(), R"({"a":[1e400, {"model":"}\""}],"model":"y","é\"":NaN})");
}

TEST(Members, LeaveNoOtherSpellingOfANameThatIsSet) {
  auto members = Members::of(R"({"Model":1,"mod\u0065l":2,"b":3,"model":4})").value();
  members.set("model", "5");
  EXPECT_EQ(members.to_json(), R"({"model":5,"b":3})");
}

TEST(Members, AreOnlyOfAnObject) {
  for (const char* text : {"", "{", "[]", R"({"a})", R"({"a" 1})", R"({"a":[})", R"({"a":1}{})"}) {
    EXPECT_FALSE(Members::of(text)) << text;
  }
}

TEST(EventFilter, GivesTheSameEventsWhereverTheBytesAreCut) {
  constexpr std::string_view kStream =
      ": ping\r\n\r\n"
      "data:{\"model\":\"theirs\",\r\ndata: \"choices\":[1],\"usage\":null}\r\n\r\n"
      "data: {\"choices\":[ ],\"usage\":{\"prompt_tokens\":3,\"completion_tokens\":4}}\n\n"
      "data: [DONE]\n\n";
  for (size_t cut = 0; cut < kStream.size(); ++cut) {
    EventFilter filter(R"("ours")", false);
    std::string out;
    EXPECT_FALSE(filter.read(kStream.substr(0, cut), out).value().is_done);
    EXPECT_TRUE(filter.read(kStream.substr(cut), out).value().is_done);
    EXPECT_EQ(out, ": ping\n\ndata: {\"model\":\"ours\",\"choices\":[1]}\n\n");
    EXPECT_EQ(filter.usage().value().completion_tokens, 4);
  }
}

TEST(EventFilter, RefusesAnEndlessEvent) {
  std::string out;
  EXPECT_FALSE(EventFilter("", true).read(std::string(kLongestEvent + 1, 'x'), out));
}

}  // namespace
}  // namespace rateio::api::upstream::events_test
