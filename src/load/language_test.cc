#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "config/scratch_folder.h"
#include "load/answer_reader.h"
#include "load/openai_requests.h"
#include "load/read_scenario.h"
#include "load/results.h"
#include "load/trace.h"

namespace rateio::load::language_test {
namespace {

using namespace std::chrono_literals;
using Kind = net::ClientReply::Kind;
using Times = std::vector<Duration>;

template <typename T>
std::string error_of(const Result<T>& result) {
  return result ? "no error" : result.error().message;
}

void expect_in(const std::string& text, std::string_view part) {
  EXPECT_TRUE(text.contains(part)) << text << "\nlacks: " << part;
}

TEST(EventReader, TheEventsAreTheSameWhereverTheBytesAreCut) {
  const std::string_view bytes =
      "\xEF\xBB\xBF"
      "data: a\r\n\r\n: ping\n\nid: 1\nevent: error\ndata:b\r\ndata\rdata:  c\r\r"
      "event: unused\n\nerror: d\n\ndata: never ended\n";
  const std::vector<Event> expected{{"", "a"}, {"error", "b\n\n c"}, {"error", "d"}};
  for (size_t size = 1; size <= bytes.size(); ++size) {
    EventReader reader;
    std::vector<Event> events;
    for (size_t at = 0; at < bytes.size(); at += size) {
      const auto more = reader.read(bytes.substr(at, size));
      events.insert(events.end(), more->begin(), more->end());
    }
    EXPECT_TRUE(events == expected) << size;
  }
}

TEST(EventReader, AnEventHasALimitHoweverManyLinesItHas) {
  const std::string line = "data: " + std::string(kLongestEvent / 2, 'x') + "\n";
  EventReader reader;
  EXPECT_EQ(error_of(reader.read(line + "\n" + line)), "no error");
  expect_in(error_of(reader.read(line)), "over the limit");
}

std::string event(std::string_view choice) {
  return fmt::format("data: {{\"choices\":[{}]}}\n\n", choice);
}

std::string token() { return event(R"({"delta":{"content":"a"},"finish_reason":null})"); }
std::string ending() { return event(R"({"delta":{},"finish_reason":"length"})"); }

struct Read {
  Answer answer;
  Outcome outcome;
  std::string why;
};

// The parts come a second apart, from 1s.
Read read_answer(const std::vector<std::string>& parts, Kind kind = Kind::kHttp,
                 bool is_streamed = true) {
  AnswerReader reader(is_streamed, {7, 9});
  Duration time = 0s;
  for (const std::string& part : parts) reader.read(part, time += 1s);
  net::ClientReply reply{.kind = kind, .status = kind == Kind::kHttp ? 200 : 0};
  reader.finish(reply);
  return {reader.answer(), outcome_of(reply), describe(reply, {})};
}

TEST(AnswerReader, OnlyEventsWithContentAreTokensAndTheCountsAreTheServers) {
  const Read read = read_answer(
      {event(R"({"delta":{"role":"assistant","content":""}})"), token(), "event: ping\ndata: -\n\n",
       event(R"({"delta":{"reasoning_content":"b"}})"), event(R"({"delta":{"tool_calls":[{}]}})"),
       ending(), R"(data: {"choices":[],"usage":{"prompt_tokens":8,"completion_tokens":4,)",
       "\"prompt_tokens_details\":{\"cached_tokens\":2}}}\n\ndata: [DONE]\n\n"});
  EXPECT_EQ(read.outcome, kOnTime);
  EXPECT_EQ(read.answer.times, (Times{2s, 4s, 5s}));
  EXPECT_EQ(read.answer.gaps, (Times{2s, 1s}));
  EXPECT_EQ(read.answer.tokens.prompt, 8U);
  EXPECT_EQ(read.answer.tokens.output, 4U);
  EXPECT_EQ(read.answer.cached_tokens, 2U);
}

TEST(AnswerReader, TheFinishOfAnEmptyAnswerIsItsFirstToken) {
  const Read read = read_answer({ending()});
  EXPECT_EQ(read.outcome, kOnTime);
  EXPECT_EQ(read.answer.times, Times{1s});
  EXPECT_FALSE(read.answer.has_usage);
  EXPECT_EQ(read.answer.tokens.prompt, 7U);
}

TEST(AnswerReader, GapsAreWithinAChoice) {
  const std::string second = event(R"({"index":1,"text":"a"})");
  EXPECT_EQ(read_answer({token(), second, second, token(), ending()}).answer.gaps, (Times{1s, 3s}));
}

TEST(AnswerReader, AStreamThatGoesWrongSaysHow) {
  const std::vector<std::tuple<std::string, Outcome, std::string>> cases{
      {"", kError, "cut short"},
      {"data: {oops\n\n", kError, "an event is not JSON: {oops"},
      {event(R"({"index":128,"text":"a"})"), kError, "limit of 128 choices"},
      {"data: {\"error\":{\"message\":\"full\",\"code\":503}}\n\n", kShed, "an error: full"},
      {"data: {\"error\":{\"code\":\"rate_limit_exceeded\"}}\n\n", kOverQuota, "429"},
      {"event: error\ndata: broke\n\ndata: [DONE]\n\n", kError, "an error: broke"},
  };
  for (const auto& [last, outcome, why] : cases) {
    const Read read = read_answer({token(), last});
    EXPECT_EQ(read.outcome, outcome) << last;
    expect_in(read.why, why);
  }
  expect_in(read_answer({token(), ending()}, Kind::kBroken).why, "cut short");
  EXPECT_EQ(read_answer({token(), "data: [DONE]\n\n"}, Kind::kBroken).outcome, kOnTime);
  expect_in(read_answer({"data: [DONE]\n\n"}).why, "no token");
  expect_in(read_answer({R"({"choices":[]})"}).why, "not a stream of events");
}

TEST(AnswerReader, EmbeddingsHaveTheirUsageAnywhere) {
  const Read read = read_answer(
      {R"({"usage": {"x": {}, "prompt_)", R"(tokens": 5}, "data": [{"embedding": [1]}]})"},
      Kind::kHttp, false);
  EXPECT_EQ(read.outcome, kOnTime);
  EXPECT_EQ(read.answer.tokens.prompt, 5U);
  expect_in(read_answer({"{}"}, Kind::kHttp, false).why, "no embedding");
}

TEST(Prompts, EachStartsWithAWordOfItsOwnAfterTheSharedPrefix) {
  PromptWriter writer(make_random(1, "", "a"), make_random(1, "", "b"), 3);
  std::set<std::string> prefixes;
  std::set<std::string> starts;
  for (size_t i = 0; i < kPromptWords; ++i) {
    const std::string prompt = writer.next(10);
    EXPECT_EQ(std::ranges::count(prompt, ' '), 9);
    prefixes.insert(prompt.substr(0, 15));
    starts.insert(prompt.substr(15, 4));
  }
  EXPECT_EQ(prefixes.size(), 1U);
  EXPECT_EQ(starts.size(), kPromptWords);
  EXPECT_NE(writer.next(1), writer.next(1));
}

TEST(Prompts, WordsAllowForTheTemplateAndTheTokenizer) {
  const Tokenizing bytes = Tokenizing::fit(35, 13, 95);
  EXPECT_EQ(bytes.words_for(530), 100U);
  EXPECT_EQ(bytes.words_for(3), 1U);
}

TEST(Prompts, AContextShrinksOnlyTheRequestsThatWouldNotFit) {
  Random random = make_random(1, "", "");
  const Language language{.prompt_tokens = {.column = std::make_shared<const std::vector<uint32_t>>(
                                                std::vector<uint32_t>{100, 3600})},
                          .output_tokens = {{400, 400}},
                          .token_scale = 0.5,
                          .context = 1000};
  EXPECT_EQ(draw_lengths(language, 0, random).prompt, 50U);
  EXPECT_EQ(draw_lengths(language, 1, random).prompt, 864U);
  EXPECT_EQ(draw_lengths(language, 1, random).output, 96U);
}

TEST(TokenColumns, CountsStayWithTheirTimesHoweverTheyAreWritten) {
  for (const std::string_view text : {
           "TIMESTAMP,ContextTokens,GeneratedTokens\n2,7,0\n0,1024,5\n",
           "Monday\noutput_length;time;Prompt length (tokens)\n5,00;0;1.024\n1;2;7\nTotal;2;1031",
           "time,input_tokens,completion_tokens\ns,n,n\n0,\"1,024\",5.0\n2,0.7E+01,1\n",
           "when,isl,osl\n2024-01-31 10:00:00,1 024,5\n2024-01-31 10:00:02,7,1\n",
       }) {
    const Result<Recording> trace = parse_trace(text, "t.csv", {});
    ASSERT_EQ(error_of(trace), "no error") << text;
    EXPECT_EQ(trace->prompt_tokens.counts, (std::vector<uint32_t>{1024, 7})) << text;
    EXPECT_EQ(trace->output_tokens.counts, (std::vector<uint32_t>{5, 1})) << text;
  }
  for (const std::string_view cell : {"", "-1", "1.5", "2.000", "many", "9999999", "1,024"}) {
    const auto trace = parse_trace(fmt::format("time,isl\n0,1\n1,{}\n", cell), "t.csv", {});
    expect_in(trace->prompt_tokens.fault, "t.csv:3: ");
  }
}

class LanguageKeys : public config::ScratchFolder {
 protected:
  Result<Scenario> read(const std::string& keys) {
    write("t.csv", "time,asked,output_tokens\n0,5,x\n1,6,2\n");
    return read_scenario(write("load.yaml", "streams:\n  a: {model: m, " + keys + "}"), {});
  }
};

TEST_F(LanguageKeys, EachKeyNarrowsTheApis) {
  using enum Api;
  const std::vector<std::pair<std::string, std::vector<Api>>> cases{
      {"trace: t.csv", {kKserve, kChat, kCompletions, kEmbeddings}},
      {"trace: t.csv, length: 4", {kKserve}},
      {"rate: 1, slo: {next_token: 1s}, attainment: 90%", {kChat, kCompletions}},
      {"rate: 1, rows: 2, prompt_tokens: 5", {kEmbeddings}},
      {"trace: t.csv, api: completions, output_tokens: asked", {kCompletions}},
  };
  for (const auto& [keys, apis] : cases) {
    const Result<Scenario> scenario = read(keys);
    ASSERT_EQ(error_of(scenario), "no error") << keys;
    EXPECT_TRUE(scenario->streams[0].apis == apis) << keys;
  }
  EXPECT_EQ(read("rate: 1, first_token: 20s")->timeout, 40s);
}

TEST_F(LanguageKeys, EachMistakeIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"rate: 1, length: 4, output_tokens: 5", "output_tokens: does not go with length"},
      {"rate: 1, api: embeddings, first_token: 1s", "does not go with the api embeddings"},
      {"rate: 1, slo: {first_token: 1s}, next_token: 1s", "does not go with slo"},
      {"rate: 1, slo: {first: 1s}", "unknown key"},
      {"rate: 1, prompt_tokens: 0", "from 1 to 1048576"},
      {"rate: 1, prompt_tokens: asked", "a column of a trace"},
      {"rate: 1, shared_prefix: 128", "less than 128"},
      {"rate: 1, api: embeddings, rows: 3000", "limit of 2048"},
      {"rate: 1, rows: 2000, prompt_tokens: 2000", "rows times prompt_tokens"},
      {"rate: 1, prompts: t.csv, prompt_tokens: 5", "does not go with prompts"},
      {"rate: 1, inputs: t.csv, token_scale: 2", "needs output_tokens"},
      {"trace: t.csv, prompt_tokens: askd", R"(has no column "askd")"},
      {"trace: t.csv, api: chat", R"(t.csv:2: "x" in column "output_tokens")"},
  };
  for (const auto& [keys, message] : cases) expect_in(error_of(read(keys)), message);
}

TEST(Bodies, EachFormOfFileGivesTheSameRequests) {
  const auto parse = [](const std::string& text) {
    return parse_bodies({.inputs = {.file_text = std::make_shared<const std::string>(text)}});
  };
  const std::string one = R"({"model": "other", "prompt": "a", "stream": false, "max_tokens": 3})";
  for (const std::string& text :
       {fmt::format("[{0},\n{0}]", one), fmt::format("{0}\n\n{{\"body\": {0}}}\n", one)}) {
    const Result<Bodies> bodies = parse(text);
    ASSERT_EQ(error_of(bodies), "no error") << text;
    EXPECT_TRUE(bodies->api == Api::kCompletions);
    EXPECT_EQ(bodies->members, std::vector<std::string>(2, R"("prompt":"a","max_tokens":3,)"));
  }
  expect_in(error_of(parse(one + "\n{")), "line 2");
  expect_in(error_of(parse(one + "\n{\"input\": \"a\"}")), "request 2 is for embeddings");
  expect_in(error_of(parse("[1]")), "request 1 is not an object");
  EXPECT_EQ(error_of(parse("[]")), "holds no request");
}

Answer answer_at(const Times& times) {
  Answer answer{.times = times, .tokens = {100, 2 * times.size()}, .has_usage = true};
  for (size_t i = 1; i < times.size(); ++i) answer.gaps.push_back(times[i] - times[i - 1]);
  answer.longest_gap = std::ranges::max(answer.gaps);
  return answer;
}

TEST(TokenResults, OneLateTokenMakesARequestLateAndOnlyThoseOnTimeBearTheCost) {
  const TokenSlo slo{1s, 100ms};
  const Scenario scenario{.price_per_hour = 3.6,
                          .streams = {{.apis = {Api::kChat}, .token_slo = slo}}};
  Measurement measurement{.duration = 10s, .tallies = {Tally(std::nullopt, 10s, slo)}};
  for (const Times& times :
       {Times{2s, 2100ms}, Times{2001ms, 2002ms}, Times{2s, 2001ms, 2102ms}, Times{9s, 11s}}) {
    const Answer answer = answer_at(times);
    measurement.tallies[0].add_answer(1s, times.back(), &answer);
  }
  const std::vector<std::optional<Duration>> lone{1s};
  const StreamResult stream = summarize(scenario, measurement, lone).streams[0];
  EXPECT_EQ(stream.attainment, 0.25);
  EXPECT_EQ(stream.tally.tokens().late_first, 2U);
  EXPECT_EQ(stream.tally.tokens().late_next, 2U);
  EXPECT_EQ(stream.tally.total().next_token.count(), 5U);
  EXPECT_EQ(stream.tokens.prompt_rate, 40);
  // The last answer's second half came after the duration.
  EXPECT_DOUBLE_EQ(stream.tokens.output_rate, 1.6);
  EXPECT_NEAR(*stream.tokens.cost_per_million, 0.01 / 104 * 1e6, 1e-6);
  EXPECT_NEAR(*stream.tokens.cost_per_million_output, 0.01 / 4 * 1e6, 1e-6);
  expect_in(stream.failure, "first token within 1 s and had each next token within 100 ms");
}

TEST(TokenResults, AnAnswerInFlightIsOverdueOnceItsNextTokenIs) {
  const Tally tally(std::nullopt, 10s, {1s, 100ms});
  const Answer none;
  const Answer begun = answer_at({950ms, 1s});
  EXPECT_FALSE(tally.is_overdue(0s, 1s, &none));
  EXPECT_TRUE(tally.is_overdue(0s, 1100ms, &none));
  EXPECT_FALSE(tally.is_overdue(0s, 1100ms, &begun));
  EXPECT_TRUE(tally.is_overdue(0s, 1101ms, &begun));
}

}  // namespace
}  // namespace rateio::load::language_test
