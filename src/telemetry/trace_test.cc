#include "telemetry/trace.h"

#include <gtest/gtest.h>

namespace rateio::telemetry::trace_test {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kIds = "-0123456789abcdef00112233445566ff-a1b2c3d4e5f60718-";
constexpr Time kStart(100s);
constexpr TraceParent kSampled{.is_sampled = true};

std::string header(std::string_view version, std::string_view flags) {
  return std::string(version).append(kIds).append(flags);
}

Sampler sampler_of(double part, uint32_t parents_per_second) {
  std::seed_seq seed{1};
  Sampler sampler(seed);
  sampler.configure(part, parents_per_second);
  return sampler;
}

TEST(Traceparent, GivesItsIdsAndOnlyTheLowestFlag) {
  const auto parent = parse_traceparent(" \t" + header("00", "01") + " ");
  ASSERT_TRUE(parent);
  EXPECT_EQ(parent->context, (SpanContext{{1, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef, 0, 0x11,
                                           0x22, 0x33, 0x44, 0x55, 0x66, 0xff},
                                          {0xa1, 0xb2, 0xc3, 0xd4, 0xe5, 0xf6, 7, 0x18}}));
  EXPECT_TRUE(parent->is_sampled);
  EXPECT_TRUE(parse_traceparent(header("00", "03")).value().is_sampled);
  EXPECT_FALSE(parse_traceparent(header("00", "fe")).value().is_sampled);
  EXPECT_TRUE(parse_traceparent(header("7c", "01-more-fields")).value().is_sampled);
}

TEST(Traceparent, IsIgnoredWhenMalformed) {
  const std::string good = header("00", "01");
  std::vector<std::string> bad = {header("ff", "01"),
                                  header("00", "01-more"),
                                  header("01", "01more"),
                                  header("00", "0A"),
                                  good + "," + good,
                                  std::string(good).replace(3, 32, 32, '0'),
                                  std::string(good).replace(36, 16, 16, '0')};
  for (size_t at = 0; at < good.size(); ++at) {
    bad.push_back(good.substr(0, at));
    bad.push_back(std::string(good).replace(at, 1, "g"));
  }
  for (const std::string& text : bad) EXPECT_FALSE(parse_traceparent(text)) << text;
}

TEST(Tracestate, KeepsWholeValidMembers) {
  EXPECT_EQ(clean_tracestate(" a=1 ,,\t7@b/c= x y;z ,"), "a=1,7@b/c= x y;z");
  const std::string two = "a=" + std::string(253, 'x') + ",b=" + std::string(254, 'y');
  EXPECT_EQ(clean_tracestate(two + ",c=1"), two);
  std::string many = "k=1";
  for (int i = 1; i < 32; ++i) many += ",k" + std::to_string(i) + "=1";
  EXPECT_EQ(clean_tracestate(many), many);
  for (const std::string& text : std::vector<std::string>{
           "a", "a=", "=1", "A=1", "_a=1", "a=1=2", "a=1,a=2", "a=1,b=\xff", "a =1", many + ",z=1",
           "a=" + std::string(257, 'x'), std::string(600, 'a')}) {
    EXPECT_EQ(clean_tracestate(text), "") << text;
  }
}

TEST(Sampler, TracesItsPartOfThoseWithNoParentAndNoneWithAnUnsampledOne) {
  Sampler sampler = sampler_of(0.01, 100);
  int roots = 0;
  int unsampled = 0;
  for (int i = 0; i < 200'000; ++i) {
    roots += sampler.decide({}, std::nullopt, kStart).is_traced;
    unsampled += sampler.decide({}, TraceParent{}, kStart).is_traced;
  }
  EXPECT_NEAR(roots, 2000, 200);
  EXPECT_EQ(unsampled, 0);
}

TEST(Sampler, LimitsEachTenantsSampledParentsApart) {
  Sampler sampler = sampler_of(0, 100);
  int flood = 0;
  for (int tick = 0; tick < 100'000; ++tick) {
    const Time now = kStart + tick * 100us;
    const Sampler::Verdict verdict = sampler.decide(TenantId{3}, kSampled, now);
    ASSERT_NE(verdict.is_traced, verdict.is_over_limit);
    flood += verdict.is_traced;
    if (tick % 200 != 0) continue;
    ASSERT_TRUE(sampler.decide(TenantId{0}, kSampled, now).is_traced);
  }
  // Ten seconds, and a burst of one.
  EXPECT_NEAR(flood, 1100, 1);
  EXPECT_FALSE(sampler_of(0, 0).decide({}, kSampled, kStart).is_traced);
  EXPECT_TRUE(sampler_of(1, 0).decide({}, kSampled, kStart).is_traced);
}

TEST(TraceQueue, IsBoundedAndKeepsRoomForAQuietTenant) {
  TraceQueue queue;
  const auto fill = [&](uint32_t tenant) {
    const size_t before = queue.size();
    for (size_t i = 0; i < 2 * TraceQueue::kCapacity; ++i) {
      TraceRecord record{.tenant_id = TenantId{tenant}};
      queue.push(record);
    }
    return queue.size() - before;
  };
  EXPECT_EQ(fill(0), TraceQueue::kCapacity / 2);
  EXPECT_EQ(fill(1), TraceQueue::kCapacity / 4);
  for (uint32_t tenant = 2; tenant < 20; ++tenant) fill(tenant);
  EXPECT_EQ(queue.size(), TraceQueue::kCapacity);
  std::vector<TraceRecord> taken;
  queue.swap_out(taken);
  EXPECT_EQ(fill(0), TraceQueue::kCapacity / 2);
}

// Each span's name, start and length, in milliseconds from the arrival.
std::string timeline(const TraceRecord& record) {
  const std::vector<Span> spans = spans_of(record);
  EXPECT_EQ(spans.size(), count_spans(record));
  std::string text;
  for (const Span& span : spans) {
    text += span.name + " " + std::to_string((span.start - 105s) / 1ms) + "+" +
            std::to_string(span.took / 1ms) + ";";
  }
  return text;
}

TEST(Spans, LieEndToEndWithinTheRequest) {
  TraceRecord record{.model = "m",
                     .served_as = Class::kOnline,
                     .request = {.latency = 100ms},
                     .arrived = kStart,
                     .epoch = 5s,
                     .load = 30ms,
                     .first_run = kStart + 40ms,
                     .last_run_end = kStart + 90ms};
  EXPECT_EQ(timeline(record), "infer m 0+100;load 0+30;queue 30+10;compute 40+50;");
  record.load = 70ms;
  record.last_run_end = kStart + 1h;
  EXPECT_EQ(timeline(record), "infer m 0+100;load 0+40;queue 40+0;compute 40+60;");
  record.load = {};
  record.first_run.reset();
  record.request.outcome = Outcome::kTimeout;
  EXPECT_EQ(timeline(record), "infer m 0+100;queue 0+100;");
  record.request.outcome = Outcome::kOverQuota;
  EXPECT_EQ(timeline(record), "infer m 0+100;");
}

}  // namespace
}  // namespace rateio::telemetry::trace_test
