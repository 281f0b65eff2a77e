#include "load/read_scenario.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "config/scratch_folder.h"
#include "load/samples.h"
#include "load/trace.h"

namespace rateio::load::read_scenario_test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

template <typename T>
std::string error_of(const Result<T>& result) {
  return result ? "no error" : result.error().message;
}

class ReadScenario : public config::ScratchFolder {
 protected:
  Result<Scenario> read(std::string_view text, const FlagValues& flags = {}) {
    return read_scenario(write("load.yaml", text), flags);
  }
};

TEST_F(ReadScenario, ReadsStreamsAndLetsFlagsOverrideTheRun) {
  write("a.key", "secret\r\n");
  const Result<Scenario> scenario = read(R"(
url: grpc://[::1]:9
duration: 1min
streams:
  online: {model: m, key: 'file:a.key', slo: 50ms, attainment: 99.9%, rate: 10..500, length: 4-20}
  job:
    model: m
    concurrency: 2
    parameters: {class: batch, priority: 2, timeout: 1.5s}
)",
                                         {{"duration", {"3s"}}, {"warmup", {"0"}}});
  ASSERT_EQ(error_of(scenario), "no error");
  EXPECT_EQ(net::to_string(scenario->url), "grpc://[::1]:9");
  EXPECT_EQ(scenario->duration, 3s);
  EXPECT_EQ(scenario->warmup, 0s);
  const Stream& online = scenario->streams[0];
  EXPECT_THAT(online.headers, ElementsAre(Pair("authorization", "Bearer secret")));
  EXPECT_DOUBLE_EQ(online.target, 0.999);
  EXPECT_EQ(online.arrivals.last_rate, 500);
  EXPECT_EQ(online.inputs.length->most, 20);
  const wire::RequestParameters parameters{
      {"class", "batch"}, {"priority", int64_t{2}}, {"timeout", int64_t{1'500'000}}};
  EXPECT_TRUE(scenario->streams[1].parameters == parameters);
}

TEST_F(ReadScenario, FlagsAloneMakeAStream) {
  const Result<Scenario> scenario = read_scenario("", {{"url", {"host:8000/team/v2/models/m"}},
                                                       {"model", {"m"}},
                                                       {"rate", {"5"}},
                                                       {"shapes", {"x:0=1x3", "y:2,4"}},
                                                       {"headers", {"X-A: b=c"}}});
  ASSERT_EQ(error_of(scenario), "no error");
  EXPECT_EQ(net::to_string(scenario->url), "http://host:8000/team");
  EXPECT_THAT(scenario->streams[0].inputs.shapes,
              ElementsAre(Pair("x:0", Shape{1, 3}), Pair("y", Shape{2, 4})));
  EXPECT_THAT(scenario->streams[0].headers, ElementsAre(Pair("x-a", "b=c")));
}

TEST_F(ReadScenario, ATracePlaysOnceAtItsSpeedUnlessThereIsADuration) {
  write("t.csv", "time\n0\n1\n2\n3\n");
  const Result<Scenario> scenario = read("streams: {a: {model: m, trace: t.csv, speed: 2}}");
  ASSERT_EQ(error_of(scenario), "no error");
  EXPECT_EQ(scenario->duration, 2s);
  EXPECT_EQ(scenario->streams[0].arrivals.mean_rate(), 2);
}

TEST_F(ReadScenario, EachMistakeIsNamedWithItsPlaceAndNoKeyIsShown) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"slo: 1s", "load.yaml:2: streams.a: needs a rate, a trace or a concurrency"},
      {"rat: 5", R"(streams.a.rat: unknown key; did you mean "rate"?)"},
      {"rate: 0", "rate: must be above zero"},
      {"rate: 2e6", "rate: must be a number from 0 to 1000000"},
      {"rate: nan", "rate: must be a number"},
      {"rate: 1.000", "rate: \"1.000\" may mean"},
      {"rate: 5, concurrency: 2", "rate: does not go with concurrency"},
      {"rate: 5, arrivals: ramp", "a ramp needs a first and a last rate"},
      {"rate: 5, speed: 2", "speed: is only for a trace"},
      {"rate: 5, attainment: 99%", "attainment: needs an slo"},
      {"rate: 5, length: 0..4", "length: must be a whole number from 1"},
      {"rate: 5, shapes: {x: [1, -1]}", "shapes.x: must be sizes"},
      {"rate: 5, inputs: none.json", "none.json: cannot be read"},
      {"rate: 5, key: hunter2", "never as itself"},
      {"rate: 5, key: 'env:hunter2'", "is not set"},
      {"rate: 5, headers: {x-key:hunter2}", "each with its space"},
      {R"(rate: 5, headers: {x-key: "hunter2\r\nb: c"})", "one line of ASCII"},
  };
  for (const auto& [keys, message] : cases) {
    const std::string error = error_of(read("streams:\n  a: {model: m, " + keys + "}"));
    EXPECT_THAT(error, HasSubstr(message));
    EXPECT_THAT(error, Not(HasSubstr("hunter2")));
  }
  const std::string_view plain = "streams: {a: {model: m, rate: 5, slo: 2s}}";
  EXPECT_THAT(error_of(read(plain, {{"timeout", {"1s"}}})), HasSubstr("--timeout: is shorter"));
  EXPECT_THAT(error_of(read(plain, {{"rate", {"1"}}})), HasSubstr("with no scenario file"));
  EXPECT_THAT(error_of(read(plain, {{"url", {"http://me:hunter2@host"}}})),
              testing::AllOf(HasSubstr("a password"), Not(HasSubstr("hunter2"))));
}

TEST(ParseTrace, TheSameTimesGiveTheSameTraceHoweverTheyAreWritten) {
  for (const std::string_view text : {
           "0\n0.25\n2\n",
           "sent_ms\n2000\n0\n250",
           "id,Time (ms)\n1,0\n2,250\n3,2000\n",
           "id,time\n-,[ms]\n1,0\n2,250\n3,2000\nTotal,2250\n",
           "Monday's requests\n\nid;timestamp\n1;0\n;\n2;0,25\n3;2\n",
           "ts\n1700000000000\n1700000000250\n1700000002000\n",
           "TIME\n2023-12-31 23:59:59.0000000\n2023-12-31 23:59:59.25\n2024-01-01 00:00:01\n",
           "2024-03-01T12:00:00Z\n2024-03-01T14:00:00.25+02:00\n2024-03-01T07:00:02-0500\n",
           "\"a,\"\"b\",time\n\"x\ny\",0\n,0.25\n,2\n",
           "1/2/24 11:59:59 AM\n1/2/24 11:59:59.25 AM\n1/2/24 12:00:01 PM\n",
           "time\tn\n31.01.2024 23:59:59\t1\n31.01.2024 23:59:59,25\t1\n01.02.2024 00:00:01\t1\n",
       }) {
    const Result<Recording> trace = parse_trace(text, "t.csv", {});
    ASSERT_EQ(error_of(trace), "no error") << text;
    EXPECT_THAT(trace->times, ElementsAre(0s, 250ms, 2s)) << text;
  }
  EXPECT_THAT(parse_trace("time,Sent At\n0,0\n1,5\n", "", {"sent_at"})->times, ElementsAre(0s, 5s));
}

TEST(ParseTrace, WhatIsUnclearIsRefused) {
  const auto error = [](std::string_view text) { return error_of(parse_trace(text, "t.csv", {})); };
  EXPECT_THAT(error("time\n1\nsoon\n"), HasSubstr(R"(t.csv:3: "soon" is not a time)"));
  EXPECT_THAT(error("time\n01/02/2024 10:00\n02/02/2024 10:00\n"), HasSubstr("day or the month"));
  EXPECT_THAT(error("id,sent\n1,5\n2,9\n"), HasSubstr("has no column of times"));
  EXPECT_THAT(error("time\n1\n"), HasSubstr("fewer than two"));
  EXPECT_THAT(error("time\n1\n1\n"), HasSubstr("all its times are the same"));
  EXPECT_THAT(error("time\n1\n\"2\n"), HasSubstr("t.csv:3: a quote is never closed"));
}

std::vector<TensorSpec> text_model() {
  return {{"ids", DataType::kInt32, {-1, -1}}, {"mask", DataType::kUint8, {-1, -1}}};
}

Result<std::vector<wire::InferRequest>> generate(const Inputs& inputs) {
  Random random = make_random(1, "", "");
  return generate_samples(text_model(), inputs, random);
}

TEST(Samples, EveryLengthIsEquallyCommonAndSharedByARequestsInputs) {
  const auto samples =
      generate({.rows = {{2, 2}}, .length = {{4, 20}}, .values = {{"ids", "-9..-5"}}});
  std::map<int64_t, size_t> counts;
  for (const wire::InferRequest& sample : samples.value()) {
    const Shape shape = sample.inputs[0].shape;
    ++counts[shape[1]];
    EXPECT_EQ(shape[0], 2);
    EXPECT_EQ(sample.inputs[1].shape, shape);
    EXPECT_EQ(sample.inputs[1].data.view(), std::string(2 * shape[1], '\1'));
    EXPECT_THAT(load_element<int32_t>(sample.inputs[0].data.view(), 7),
                testing::AllOf(testing::Ge(-9), testing::Le(-5)));
  }
  for (int64_t length = 4; length <= 20; ++length) EXPECT_EQ(counts[length], samples->size() / 17);
}

TEST(Samples, WhatDoesNotFitTheModelIsRefused) {
  EXPECT_THAT(error_of(generate({.shapes = {{"id", {1, 2}}}})),
              HasSubstr(R"(takes "ids", "mask")"));
  EXPECT_THAT(error_of(generate({.shapes = {{"ids", {1, 2, 3}}}})), HasSubstr("does not fit"));
  EXPECT_THAT(error_of(generate({.values = {{"mask", "0..256"}}})), HasSubstr("is UINT8"));
  EXPECT_THAT(error_of(generate({.rows = {{9000, 9000}}, .length = {{9000, 9000}}})),
              HasSubstr("the limit is 256 MiB"));
}

TEST(Samples, AFixedAxisTakesOnlyItsOwnLength) {
  Random random = make_random(1, "", "");
  const std::vector<TensorSpec> model{{"ids", DataType::kInt32, {-1, 16}}};
  EXPECT_EQ(error_of(generate_samples(model, {.length = {{16, 16}}}, random)), "no error");
  EXPECT_THAT(error_of(generate_samples(model, {.length = {{4, 16}}}, random)),
              HasSubstr("length fits no input"));
}

TEST(Samples, EachFormOfFileGivesTheSameRequests) {
  const std::string one =
      R"({"inputs": [{"name": "ids", "datatype": "INT32", "shape": [1, 2], "data": [7, 8]}]})";
  for (const std::string& json : {
           fmt::format("{0}\n{0}\n", one),
           fmt::format("[{0}, {0}]", one),
           std::string(
               R"({"data": [{"ids": [7, 8]}, {"ids": {"content": [7, 8], "shape": [2]}}]})"),
           std::string(R"({"data": [[{"ids": [[7, 8]]}, {"ids": {"b64": "BwAAAAgAAAA="}}]]})"),
       }) {
    const auto samples = parse_samples(text_model(), json);
    ASSERT_EQ(error_of(samples), "no error") << json;
    ASSERT_EQ(samples->size(), 2U);
    for (const wire::InferRequest& sample : *samples) {
      EXPECT_EQ(sample.inputs[0].shape, (Shape{1, 2}));
      EXPECT_EQ(load_element<int32_t>(sample.inputs[0].data.view(), 1), 8);
    }
  }
  const auto error = [](const std::string& json) {
    return error_of(parse_samples(text_model(), json));
  };
  EXPECT_THAT(error(one + one.substr(0, 30)), HasSubstr("not valid JSON"));
  EXPECT_THAT(error(one + R"({"data": [{"x": [1]}]})"), HasSubstr("request 2: the model has no"));
  EXPECT_EQ(error("[]"), "holds no request");
}

}  // namespace
}  // namespace rateio::load::read_scenario_test
