#include "kube/client/reader.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <future>

#include "base/clock.h"
#include "config/scratch_folder.h"
#include "kube/client/scripted_server.h"

namespace rateio::kube::reader_test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::string_view kFirstPage = "GET /pods?labelSelector=a%3Db&limit=500 ";

std::string page(std::string_view name, int version, std::string_view next = "") {
  return fmt::format(
      R"({{"metadata": {{"resourceVersion": "{}", "continue": "{}"}}, "items": [{{"name": "{}"}}]}})",
      version, next, name);
}

std::string event(std::string_view type, std::string_view name, int version) {
  return fmt::format(
      R"({{"type": "{}", "object": {{"name": "{}", "metadata": {{"resourceVersion": "{}"}}}}}})"
      "\n",
      type, name, version);
}

class Reading : public config::ScratchFolder {
 protected:
  void SetUp() override {
    ScratchFolder::SetUp();
    server.open();
    Access access = server.access();
    access.user.token.file = write("token", "first");
    endpoint.emplace(access, ClientOptions());
  }

  CollectionReader::Put noting(const std::string& prefix) {
    return [this, prefix](const Json& item) { seen_ += prefix + Field(item)["name"].string(); };
  }

  std::future<Result<std::string>> list() {
    return std::async(std::launch::async, [this] {
      return CollectionReader(*endpoint, {"/pods", "a=b"}, {})
          .list(noting("+"), CollectionReader::IfExpired::kGoOnWithNewer);
    });
  }

  void follow(Duration relist = 1h) {
    thread_ = std::jthread([this, relist](const std::stop_token& stop) {
      CollectionReader(*endpoint, {"/pods", "a=b"}, stop)
          .follow({[this] { seen_ += "["; }, [this] { seen_ += "]"; }, noting("+"), noting("-"),
                   relist});
    });
  }

  void answer_list(std::string_view name, int version) {
    ASSERT_THAT(server.next(), StartsWith(kFirstPage));
    server.answer(200, page(name, version));
  }

  void expect_watch_from(int version) {
    ASSERT_THAT(server.next(),
                AllOf(HasSubstr("a%3Db&watch=true&allowWatchBookmarks=true&timeoutS"),
                      HasSubstr(fmt::format("&resourceVersion={} ", version))));
  }

  // A list is in brackets.
  std::string seen() {
    thread_ = {};
    return seen_;
  }

  ScriptedServer server;
  std::optional<Endpoint> endpoint;

 private:
  std::string seen_;
  std::jthread thread_;
};

TEST_F(Reading, AListGoesPageByPageAndOnPastAnExpiredSnapshot) {
  auto version = list();
  server.next();
  server.answer(200, page("a", 5, "x/y="));
  EXPECT_THAT(server.next(), HasSubstr("&continue=x%2Fy%3D "));
  server.answer(410, R"({"metadata": {"continue": "newer"}})");
  EXPECT_THAT(server.next(), HasSubstr("&continue=newer "));
  server.answer(200, page("b", 9));
  EXPECT_EQ(version.get(), "9");
  EXPECT_EQ(seen(), "+a+b");
}

TEST_F(Reading, APageWithTooManyValuesIsAskedForInSmallerOnes) {
  auto version = list();
  server.next();
  std::string crowded = "[0";
  for (size_t value = 0; value < wire::kMostJsonValues; ++value) crowded += ",0";
  server.answer(200, crowded + "]");
  EXPECT_THAT(server.next(), HasSubstr("&limit=125 "));
  server.answer(200, page("a", 5));
  EXPECT_EQ(version.get(), "5");
}

TEST_F(Reading, ARefusalOrOtherJsonIsNotAnEmptyList) {
  auto version = list();
  server.next();
  server.answer(403, R"({"message": "pods is forbidden"})");
  EXPECT_EQ(version.get().error().message, "cannot list pods: pods is forbidden");
  version = list();
  server.next();
  server.answer(200, "{}");
  EXPECT_THAT(version.get().error().message, HasSubstr("is not a list"));
}

TEST_F(Reading, AWatchGoesOnFromItsLastEventOrBookmarkHoweverItEnds) {
  follow();
  answer_list("a", 5);
  expect_watch_from(5);
  server.begin_stream();
  const std::string two = event("ADDED", "b", 6) + event("DELETED", "a", 7);
  server.stream(two.substr(0, 9));
  server.stream(two.substr(9) + event("BOOKMARK", "", 20));
  server.stream("");
  expect_watch_from(20);
  server.begin_stream();
  server.stream(event("MODIFIED", "b", 21) + event("ADDED", "half", 22).substr(0, 40));
  server.cut();
  expect_watch_from(21);
  server.answer(503);
  expect_watch_from(21);
  EXPECT_EQ(seen(), "[+a]+b-a+b");
}

TEST_F(Reading, AWatchListsAgainWheneverItMayHaveMissedSomething) {
  follow();
  answer_list("a", 1);
  expect_watch_from(1);
  server.answer(410);
  answer_list("b", 2);
  expect_watch_from(2);
  server.begin_stream();
  server.stream(event("BOOKMARK", "", 3) + R"({"type": "ERROR", "object": {"code": 410}})" + "\n");
  answer_list("c", 4);
  expect_watch_from(4);
  server.begin_stream();
  server.stream("garbled\n" + event("ADDED", "unseen", 5));
  answer_list("d", 6);
  expect_watch_from(6);
  server.answer(504, R"({"details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}})");
  answer_list("e", 1);
  expect_watch_from(1);
  EXPECT_EQ(seen(), "[+a][+b][+c][+d][+e]");
}

TEST_F(Reading, AWatchBeginsItsListAgainIfTheSnapshotExpires) {
  follow();
  server.next();
  server.answer(200, page("a", 5, "more"));
  server.next();
  server.answer(410, R"({"metadata": {"continue": "newer"}})");
  answer_list("b", 9);
  expect_watch_from(9);
  EXPECT_EQ(seen(), "[+a[+b]");
}

TEST_F(Reading, AWatchTakesUpANewTokenAndHeedsRetryAfter) {
  follow();
  answer_list("a", 5);
  expect_watch_from(5);
  write("token", "second");
  server.answer(401);
  EXPECT_THAT(server.next(), HasSubstr("Bearer second"));
  const Time refused = now();
  server.answer(429, "{}", "Retry-After: 1\r\n");
  expect_watch_from(5);
  EXPECT_GE(now() - refused, 1s);
}

TEST_F(Reading, ASilentWatchStillListsAgainInTime) {
  follow(100ms);
  answer_list("a", 5);
  // On a busy machine, the time may be up before a watch has been sent.
  std::string request = server.next();
  if (request.contains("watch=true")) request = server.next();
  EXPECT_THAT(request, StartsWith(kFirstPage));
}

}  // namespace
}  // namespace rateio::kube::reader_test
