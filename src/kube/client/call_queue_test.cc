#include "kube/client/call_queue.h"

#include <gmock/gmock.h>

#include <future>

#include "base/clock.h"
#include "config/scratch_folder.h"
#include "kube/client/scripted_server.h"

namespace rateio::kube::call_queue_test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class Calls : public config::ScratchFolder {
 protected:
  void connect(const ClientOptions& options = {.component = "test"}, bool is_open = true) {
    if (is_open) server.open();
    Access access = server.access();
    access.user.token.file = write("token", "SECRET-1");
    calls.emplace(endpoint.emplace(access, options));
  }

  std::future<Reply> send(Call call, const std::stop_token& stop = {}) {
    std::promise<Reply> promise;
    std::future<Reply> reply = promise.get_future();
    calls->add(
        std::move(call),
        [promise = std::move(promise)](Reply got) mutable { promise.set_value(std::move(got)); },
        stop);
    return reply;
  }
  std::future<Reply> create() { return send({Verb::kCreate, "/a", object({{"b", 1}})}); }

  ScriptedServer server;
  std::optional<Endpoint> endpoint;
  std::optional<CallQueue> calls;
};

TEST_F(Calls, AConflictComesBackInTheServersWords) {
  connect();
  std::future<Reply> reply = send({Verb::kStrategicPatch, "/a?dryRun=All", object({{"b", 1}})});
  EXPECT_THAT(server.next(),
              AllOf(StartsWith("PATCH /a?dryRun=All&timeout=15000ms "), EndsWith(R"({"b":1})"),
                    HasSubstr("Content-Type: application/strategic-merge-patch+json"),
                    HasSubstr("User-Agent: rateio-test/")));
  server.answer(409, R"({"message": "it has changed", "reason": "Conflict"})");
  const Reply got = reply.get();
  EXPECT_EQ(got.status, 409);
  EXPECT_EQ(got.message, "it has changed");
  EXPECT_FALSE(got.is_unsure());
}

TEST_F(Calls, ABusyServerIsAskedAgainNoSoonerThanItSays) {
  connect();
  std::future<Reply> reply = create();
  const std::string first = server.next();
  const Time refused = now();
  server.answer(429, "Too many requests", "Retry-After: 1\r\n");
  EXPECT_EQ(server.next(), first);
  EXPECT_GE(now() - refused, 1s);
  server.answer(201, R"({"c": 2})");
  EXPECT_EQ(reply.get().body, object({{"c", 2}}));
}

TEST_F(Calls, ACallMayGoWithoutRetries) {
  connect();
  std::future<Reply> reply = send({.path = "/a", .retries = false});
  server.next();
  server.answer(429);
  EXPECT_EQ(reply.get().status, 429);
}

TEST_F(Calls, ARefusedTokenIsReadAgainAndNeverShown) {
  connect();
  std::future<Reply> reply = create();
  EXPECT_THAT(server.next(), HasSubstr("Authorization: Bearer SECRET-1\r\n"));
  write("token", "SECRET-2");
  server.answer(401);
  EXPECT_THAT(server.next(), HasSubstr("Authorization: Bearer SECRET-2\r\n"));
  server.answer(401, "bad token SECRET-2");
  EXPECT_THAT(reply.get().message, AllOf(HasSubstr("bad token"), Not(HasSubstr("SECRET"))));
}

TEST_F(Calls, AWriteIsNotRepeatedWhenAReusedConnectionBreaks) {
  connect();
  std::future<Reply> reply = create();
  server.next();
  server.answer(201);
  reply.get();

  reply = create();
  server.next();
  server.cut();
  EXPECT_TRUE(reply.get().is_unsure());
  EXPECT_EQ(server.next(0), "");
}

TEST_F(Calls, AReadIsRepeatedWhenItsReplyIsCutShort) {
  connect();
  std::future<Reply> reply = send({.path = "/a"});
  server.next();
  server.begin_stream();
  server.stream("{");
  server.cut();
  server.next();
  server.answer(200);
  EXPECT_TRUE(reply.get().succeeded());
}

TEST_F(Calls, AServerThatIsDownOrSilentIsNamed) {
  connect({}, false);
  EXPECT_THAT(send({.path = "/a", .retries = false}).get().message,
              StartsWith("cannot reach the API server at http://127.0.0.1:"));
  server.open();
  const Reply reply = send({.path = "/a", .timeout = 50ms, .retries = false}).get();
  EXPECT_EQ(reply.status, 0);
  EXPECT_THAT(reply.message, HasSubstr("timed out"));
}

TEST_F(Calls, APageThatIsNotJsonIsNoSuccess) {
  connect();
  std::future<Reply> reply = create();
  server.next();
  server.answer(200, "<html>Sign in</html>");
  EXPECT_TRUE(reply.get().is_unsure());
}

TEST_F(Calls, TheyGoInOrderUnderTheRateLimitAndAStoppedOneIsSkipped) {
  connect({.calls_per_second = 20, .burst = 1});
  const std::stop_source source;
  source.request_stop();
  const Time begun = now();
  send({.path = "/1"});
  std::future<Reply> skipped = send({.path = "/2"}, source.get_token());
  send({.path = "/3"});
  send({.path = "/4"});
  for (const char* start : {"GET /1?", "GET /3?", "GET /4?"}) {
    EXPECT_THAT(server.next(), StartsWith(start));
  }
  EXPECT_GE(now() - begun, 100ms);
  EXPECT_EQ(skipped.get().status, 0);
}

TEST_F(Calls, AFullQueueRefusesAndTheRestAreDroppedWithTheClient) {
  connect({.calls_per_second = 0.001, .burst = 1});
  int replies = 0;
  for (size_t call = 0; call < kMostQueuedCalls; ++call) {
    calls->add({.path = "/a", .timeout = 1h}, [&](const Reply&) { ++replies; }, {});
  }
  EXPECT_THAT(create().get().message, HasSubstr("100000 calls to the API server are waiting"));
  calls.reset();
  EXPECT_EQ(replies, 0);
}

TEST_F(Calls, AWarningIsLoggedOnce) {
  connect();
  testing::internal::CaptureStderr();
  for (int call = 0; call < 2; ++call) {
    std::future<Reply> reply = create();
    server.next();
    server.answer(201, "{}", "Warning: 299 - \"unknown field \\\"b\\\"\"\r\n");
    reply.get();
  }
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_THAT(log, EndsWith("the API server warns: unknown field \"b\"\n"));
  EXPECT_EQ(std::ranges::count(log, '\n'), 1);
}

}  // namespace
}  // namespace rateio::kube::call_queue_test
