#include "kube/client/pacing.h"

#include <gtest/gtest.h>

namespace rateio::kube::pacing_test {
namespace {

using namespace std::chrono_literals;
using Fault = TryOutcome::Fault;

constexpr Time kStart{1s};

// How often a call is sent if it always comes to that.
int tries(Verb verb, const TryOutcome& outcome) {
  Retries retries(verb, kStart, 1);
  int count = 1;
  for (std::optional<Time> time = kStart; (time = retries.after(outcome, *time)); ++count) {
    EXPECT_LT(*time, kStart + 1min);
  }
  return count;
}

TEST(TokenBucket, GivesABurstAndThenItsRateAndSavesUpNoMoreThanABurst) {
  TokenBucket bucket(50, 100);
  for (const Time time : {kStart, kStart + 1h}) {
    for (int call = 0; call < 100; ++call) ASSERT_EQ(bucket.take(time), time);
    EXPECT_EQ(bucket.ready_at(), time + 20ms);
    EXPECT_EQ(bucket.take(time), time + 20ms);
    EXPECT_EQ(bucket.take(time), time + 40ms);
  }
}

TEST(TokenBucket, TakesTheMostExtremeLimits) {
  EXPECT_EQ(TokenBucket(0.001, UINT32_MAX).take(kStart), kStart);
  EXPECT_EQ(TokenBucket(1e9, 1).take(kStart), kStart);
}

TEST(Backoff, DoublesUpToItsLimitAndDiffersBetweenClients) {
  Backoff backoff(1);
  for (Duration whole = 100ms; whole < 1h; whole *= 2) {
    const Duration wait = backoff.next();
    EXPECT_GE(wait, std::min<Duration>(whole, 5s) / 2);
    EXPECT_LE(wait, std::min<Duration>(whole, 5s));
  }
  backoff.reset();
  EXPECT_LE(backoff.next(), 100ms);
  EXPECT_NE(Backoff(2).next(), Backoff(3).next());
}

TEST(Retries, AWriteThatMayHaveTakenEffectIsNotSentAgain) {
  for (const TryOutcome& outcome : {TryOutcome{.fault = Fault::kCut},
                                    TryOutcome{.fault = Fault::kTimeout}, TryOutcome{{503}}}) {
    EXPECT_EQ(tries(Verb::kCreate, outcome), 1);
    EXPECT_EQ(tries(Verb::kGet, outcome), 6);
  }
  EXPECT_EQ(tries(Verb::kCreate, {.fault = Fault::kUnsent}), 6);
}

TEST(Retries, AnAnswerThatWouldNotChangeIsFinal) {
  for (const int status : {200, 401, 403, 404, 409, 410, 422}) {
    EXPECT_EQ(tries(Verb::kGet, {{status}}), 1);
  }
  EXPECT_EQ(tries(Verb::kGet, {.fault = Fault::kLasting}), 1);
  EXPECT_EQ(tries(Verb::kCreate, {.reply = {401}, .has_new_credential = true}), 2);
}

TEST(Retries, ABusyServerIsGivenTheTimeItAsksForWithinAMinute) {
  const TryOutcome busy{.reply = {429}, .retry_after = 25s};
  EXPECT_GE(Retries(Verb::kCreate, kStart, 1).after(busy, kStart), kStart + 25s);
  EXPECT_EQ(tries(Verb::kCreate, busy), 3);
  EXPECT_GT(tries(Verb::kCreate, {{429}}), 10);
}

TEST(Retries, ADisruptionBudgetIsNotWaitedFor) {
  const Json causes = array({object({{"reason", "DisruptionBudget"}})});
  const Json body = object({{"details", object({{"causes", causes}})}});
  EXPECT_EQ(tries(Verb::kCreate, {.reply = {429, body}, .retry_after = 10s}), 1);
}

TEST(Hush, LetsNeitherOneTextNorManyFloodTheLog) {
  Hush hush;
  EXPECT_TRUE(hush.allows("a", kStart));
  EXPECT_FALSE(hush.allows("a", kStart + 9min));
  int allowed = 0;
  for (int text = 0; text < 1000; ++text) allowed += hush.allows(std::to_string(text), kStart);
  EXPECT_EQ(allowed, 19);
  EXPECT_TRUE(hush.allows("a", kStart + 10min));
}

}  // namespace
}  // namespace rateio::kube::pacing_test
