#include <gtest/gtest.h>

#include <cmath>

#include "api/openai/response.h"

namespace rateio::api::openai::openai_test {
namespace {

using language::Finish;
using language::Piece;
using language::Prompt;

Checked<Request> decode(Route route, std::string_view text) {
  const wire::Json json = RATEIO_TRY(parse_body(text));
  return decode_request(route, Field(&json));
}

Checked<Request> chat(const std::string& members) {
  return decode(Route::kChat, R"({"messages":[{"role":"user","content":"hi"}],)" + members + "}");
}

std::string culprit(const Checked<Request>& request) {
  return request ? "nothing" : request.error().param;
}

std::string compact(std::string_view json) { return to_string(wire::parse_json(json).value()); }

constexpr const char* kTools = R"("tools":[{"type":"function","function":{"name":"look"}},
                                       {"type":"function","function":{"name":"leap"}}])";

TEST(OpenAiRequest, NormalisesAConversationForTheTemplate) {
  const auto request = decode(Route::kChat, R"({"messages":[
    {"role":"developer","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},
    {"role":"assistant","content":null,"annotations":[],"tool_calls":[
      {"id":"1","index":0,"type":"function","function":{"name":"f","arguments":"{\"x\": 1}"}},
      {"id":"2","function":{"name":"g","arguments":""}}]},
    {"role":"tool","tool_call_id":"1","name":"f","content":"\"ok\""}],
    "tools":[{"type":"function","function":{"name":"f","strict":true}}],
    "chat_template_kwargs":{"enable_thinking":false}})");
  EXPECT_EQ(request.value().ask.prompts.at(0).text, compact(R"({"messages":[
    {"role":"system","content":"a\nb"},
    {"role":"assistant","content":"","tool_calls":[
      {"id":"1","type":"function","function":{"name":"f","arguments":{"x":1}}},
      {"id":"2","type":"function","function":{"name":"g","arguments":{}}}]},
    {"role":"tool","content":"\"ok\"","name":"f","tool_call_id":"1"}],
    "tools":[{"type":"function","function":{"name":"f","description":"",
                                            "parameters":{"type":"object","properties":{}}}}],
    "variables":{"enable_thinking":false}})"));
}

TEST(OpenAiRequest, OnlyAnAssistantsContentMayBeARefusal) {
  const auto said_by = [](const std::string& role) {
    return decode(Route::kChat, R"({"messages":[{"role":")" + role +
                                    R"(","content":[{"type":"refusal","refusal":"no"}]}]})");
  };
  EXPECT_EQ(said_by("assistant").value().ask.prompts.at(0).text,
            R"({"messages":[{"role":"assistant","content":"no"}]})");
  EXPECT_EQ(culprit(said_by("user")), "messages[0].content[0].type");
}

TEST(OpenAiRequest, ReadsEveryParameterOfSampling) {
  const Request request = chat(R"("temperature":0.5,"top_p":0.25,"top_k":7,"min_p":0.125,"n":3.0,
      "presence_penalty":-1,"frequency_penalty":2,"repetition_penalty":1.5,"seed":-1,
      "logit_bias":{"42":-100},"ignore_eos":true,"stop":["","x"],"max_tokens":9,
      "max_completion_tokens":8,"service_tier":"flex","priority":2)")
                              .value();
  const language::Sampling& sampling = request.ask.manner.sampling;
  EXPECT_EQ((std::vector{sampling.temperature, sampling.top_p, sampling.min_p,
                         sampling.presence_penalty, sampling.frequency_penalty,
                         sampling.repetition_penalty, sampling.biases.at(0).bias}),
            (std::vector<float>{0.5, 0.25, 0.125, -1, 2, 1.5, -100}));
  EXPECT_EQ(sampling.top_k, 7);
  EXPECT_EQ(sampling.seed, UINT64_MAX);
  EXPECT_EQ(sampling.biases.at(0).token, 42);
  EXPECT_TRUE(sampling.ignore_eos);
  EXPECT_EQ(request.ask.manner.stops, std::vector<std::string>{"x"});
  EXPECT_EQ(request.ask.max_tokens, 8);
  EXPECT_EQ(request.form.sequences, 3);
  EXPECT_EQ(request.asked_class, Class::kBatch);
  EXPECT_EQ(request.priority, 2);
}

TEST(OpenAiRequest, TakesPromptsInAllFourForms) {
  const auto ask = [](const std::string& prompt) {
    return decode(Route::kCompletions, R"({"prompt":)" + prompt + "}").value().ask;
  };
  EXPECT_EQ(ask(R"("a")").prompts.at(0).text, "a");
  EXPECT_EQ(ask(R"(["a","b"])").prompts.at(1).text, "b");
  EXPECT_EQ(ask("[1,2]").prompts.at(0).tokens, (std::vector{1, 2}));
  EXPECT_EQ(ask("[[1],[2]]").prompts.at(1).kind, Prompt::Kind::kTokens);
  EXPECT_EQ(ask("[1]").max_tokens, 16);
  EXPECT_EQ(chat(R"("max_tokens":null)").value().ask.max_tokens, std::nullopt);
}

TEST(OpenAiRequest, AcceptsWhatChangesNothing) {
  EXPECT_EQ(culprit(chat(R"("logprobs":false,"top_logprobs":0,"modalities":["text"],"audio":null,
      "functions":[],"user":"u","metadata":{"a":"b"},"store":true,"prompt_cache_key":"k",
      "tools":[],"tool_choice":"auto","response_format":{"type":"text"},"no_such":null)")),
            "nothing");
}

TEST(OpenAiRequest, ACompletionsOwnParametersHaveTheirOwnNeutralValues) {
  const auto complete = [](const std::string& members) {
    return decode(Route::kCompletions, R"({"prompt":"a",)" + members + "}");
  };
  EXPECT_EQ(culprit(complete(R"("best_of":3,"n":3)")), "nothing");
  EXPECT_EQ(culprit(complete(R"("best_of":3,"n":2)")), "best_of");
  EXPECT_TRUE(complete(R"("logprobs":0)").error().error.message.ends_with("set it to null"));
}

TEST(OpenAiRequest, RefusesByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("logprobs":true)", "logprobs"},
      {R"("reasoning_effort":"low")", "reasoning_effort"},
      {R"("prompt":"a")", "prompt"},
      {R"("temperature":2.5)", "temperature"},
      {R"("temperature":"1")", "temperature"},
      {R"("n":1.5)", "n"},
      {R"("seed":1e30)", "seed"},
      {R"("max_completion_tokens":0)", "max_completion_tokens"},
      {R"("logit_bias":{"the":1})", "logit_bias"},
      {R"("logit_bias":{"5":101})", "logit_bias.5"},
      {R"("stop":["a",1])", "stop[1]"},
      {R"("stop":")" + std::string(language::kLongestStop + 1, 'a') + '"', "stop"},
      {R"("stream_options":{"usage":true})", "stream_options.usage"},
      {R"("chat_template_kwargs":{"messages":[]})", "chat_template_kwargs.messages"},
      {R"("response_format":{"type":"json_object","schema":{}})", "response_format.schema"},
      {R"("response_format":{"type":"json_object"},"stop":"}")", "stop"},
      {R"("response_format":{"type":"json_object"},"ignore_eos":true)", "ignore_eos"},
      {R"("tool_choice":"required")", "tool_choice"},
      {R"("tools":[{"type":"custom"}])", "tools[0].type"},
      {R"("tools":[{"function":{"name":"a b"}}])", "tools[0].function.name"},
      {R"("tools":[{"function":{"name":"a"}},{"function":{"name":"a"}}])",
       "tools[1].function.name"},
      {std::string(kTools) + R"(,"tool_choice":{"function":{"name":"run"}})",
       "tool_choice.function.name"},
      {std::string(kTools) + R"(,"stop":"\n")", "stop"},
      {R"("messages":[])", "messages"},
      {R"("messages":[{"role":"function"}])", "messages[0].role"},
      {R"("messages":[{"role":"user","contnet":"x"}])", "messages[0].content"},
      {R"("messages":[{"role":"tool","content":""}])", "messages[0].tool_call_id"},
      {R"("messages":[{"role":"user","content":[{"type":"file"}]}])",
       "messages[0].content[0].type"},
      {R"("messages":[{"role":"assistant","tool_calls":[{"id":"1",
          "function":{"name":"f","arguments":"[]"}}]}])",
       "messages[0].tool_calls[0].function.arguments"},
  };
  for (const auto& [members, param] : cases) EXPECT_EQ(culprit(chat(members)), param) << members;
  EXPECT_EQ(culprit(decode(Route::kCompletions, R"({"prompt":[[1,-2]]})")), "prompt[0][1]");
  EXPECT_EQ(culprit(decode(Route::kCompletions, R"({"prompt":[]})")), "prompt");
  EXPECT_EQ(culprit(decode(Route::kEmbeddings, R"({"input":["a",""]})")), "input");
  EXPECT_EQ(culprit(decode(Route::kEmbeddings, R"({"input":"a","stream":true})")), "stream");
}

TEST(OpenAiRequest, RefusesCostlyJsonButCountsNothingWithinStrings) {
  std::string arrays;
  for (size_t i = 0; i < kMostBranches; ++i) arrays += "[],";
  EXPECT_EQ(chat(R"("metadata":[)" + arrays + "0]").error().error.code, Code::kTooLarge);
  EXPECT_EQ(culprit(chat(R"("metadata":"\"[)" + arrays + '"')), "nothing");
  EXPECT_EQ(parse_body(std::string(kMostValues, ',')).error().error.code, Code::kTooLarge);
}

TEST(OpenAiRequest, HoldsTheModelToTheChosenTools) {
  const auto constraint = [](const std::string& choice) {
    return chat(std::string(kTools) + R"(,"tool_choice":)" + choice).value().ask.manner.constraint;
  };
  EXPECT_FALSE(constraint(R"("none")"));
  EXPECT_NE(constraint(R"("auto")").value().trigger, "");
  EXPECT_EQ(constraint(R"("required")").value().trigger, "");
  const std::string leap = R"({"type":"function","function":{"name":"leap"}})";
  const std::string subset =
      R"({"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[)" + leap + "]}}";
  for (const std::string& choice : {leap, subset}) {
    EXPECT_TRUE(constraint(choice).value().grammar.contains("leap"));
    EXPECT_FALSE(constraint(choice).value().grammar.contains("look"));
  }
}

constexpr const char* kCall = "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>";

TEST(OpenAiResponse, PartsAnAnswerIntoContentAndCalls) {
  const Heading heading{{.may_call_tools = true}, "m", "x", 7};
  const std::vector<Piece> outputs = {{0, kCall, Finish::kStop}, {1, "no", Finish::kLength}};
  EXPECT_EQ(encode_response(heading, outputs, {5, 2, 9}).value(), compact(R"({
    "id":"chatcmpl-x","object":"chat.completion","created":7,"model":"m","choices":[
      {"index":0,"message":{"role":"assistant","content":null,"refusal":null,"tool_calls":[
        {"id":"call_x0000","type":"function","function":{"name":"f","arguments":"{}"}}]},
       "logprobs":null,"finish_reason":"tool_calls"},
      {"index":1,"message":{"role":"assistant","content":"no","refusal":null},
       "logprobs":null,"finish_reason":"length"}],
    "usage":{"prompt_tokens":5,"completion_tokens":9,"total_tokens":14,
             "prompt_tokens_details":{"cached_tokens":2}}})"));
}

TEST(OpenAiResponse, LeavesACallAsTextWhereNoToolWasOffered) {
  const std::vector<Piece> outputs = {{0, kCall, Finish::kStop}};
  const std::string json = encode_response({}, outputs, {}).value();
  EXPECT_TRUE(json.contains("<tool_call>") && json.contains(R"("finish_reason":"stop")")) << json;
}

TEST(OpenAiResponse, StreamsNothingForAnEmptyPieceAndUsageLast) {
  EventEncoder encoder(
      {{.route = Route::kCompletions, .is_streamed = true, .streams_usage = true}, "m", "x", 7});
  std::string out;
  encoder.add(out, {});
  encoder.add(out, {0, "\"", Finish::kStop});
  encoder.finish(out, {1, 0, 2});
  const std::string opening =
      R"(data: {"id":"cmpl-x","object":"text_completion","created":7,"model":"m","choices":[)";
  EXPECT_EQ(out, opening + R"({"index":0,"text":"\"","logprobs":null,"finish_reason":"stop"}],)" +
                     "\"usage\":null}\n\n" + opening +
                     R"(],"usage":{"prompt_tokens":1,"completion_tokens":2,"total_tokens":3,)" +
                     R"("prompt_tokens_details":{"cached_tokens":0}}})" + "\n\ndata: [DONE]\n\n");
}

TEST(OpenAiResponse, WritesEmbeddingsAsFloatsOrBase64ButNeverNan) {
  Heading heading{{.route = Route::kEmbeddings}};
  std::vector<Piece> outputs = {{.embedding = {1, -0.1F}}};
  EXPECT_TRUE(encode_response(heading, outputs, {}).value().contains(R"("embedding":[1.0,-0.1]})"));
  heading.form.is_base64 = true;
  EXPECT_TRUE(encode_response(heading, outputs, {}).value().contains(R"(:"AACAP83MzL0="})"));
  outputs[0].embedding[0] = std::nanf("");
  EXPECT_FALSE(encode_response(heading, outputs, {}));
}

}  // namespace
}  // namespace rateio::api::openai::openai_test
