#include "api/openai/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "api/openai/chat.h"
#include "base/number.h"
#include "base/text.h"

namespace rateio::api::openai {
namespace {

using language::Prompt;
using wire::Json;

constexpr uint32_t kDefaultCompletionTokens = 16;
// Dividing by a lower temperature could overflow, and would choose as 0 does.
constexpr float kLowestTemperature = 1e-5F;

constexpr unsigned bit(Route route) { return 1U << std::to_underlying(route); }
constexpr unsigned kChat = bit(Route::kChat);
constexpr unsigned kCompletions = bit(Route::kCompletions);
constexpr unsigned kEmbeddings = bit(Route::kEmbeddings);
constexpr unsigned kRerank = bit(Route::kRerank);
constexpr unsigned kGenerating = kChat | kCompletions;
constexpr unsigned kAll = kGenerating | kEmbeddings | kRerank;

struct Parameter {
  std::string_view name;
  unsigned routes = kAll;
  // Set for one that cannot be honoured: as JSON, the one value with which it changes nothing.
  std::string_view neutral;
};

constexpr auto kParameters = std::to_array<Parameter>({
    // Honoured.
    {"model"},
    {"priority"},
    {"service_tier"},
    {"messages", kChat},
    {"tools", kChat},
    {"tool_choice", kChat},
    {"parallel_tool_calls", kChat},
    {"response_format", kGenerating},
    {"chat_template_kwargs", kChat},
    {"prompt", kCompletions},
    {"input", kEmbeddings},
    {"encoding_format", kEmbeddings},
    {"dimensions", kEmbeddings},
    {"prompt_name", kEmbeddings},
    {"query", kRerank},
    {"documents", kRerank},
    {"top_n", kRerank},
    {"return_documents", kRerank},
    {"n", kGenerating},
    {"max_tokens", kGenerating},
    {"max_completion_tokens", kGenerating},
    {"stop", kGenerating},
    {"stream", kGenerating},
    {"stream_options", kGenerating},
    {"temperature", kGenerating},
    {"top_p", kGenerating},
    {"top_k", kGenerating},
    {"min_p", kGenerating},
    {"presence_penalty", kGenerating},
    {"frequency_penalty", kGenerating},
    {"repetition_penalty", kGenerating},
    {"seed", kGenerating},
    {"logit_bias", kGenerating},
    {"ignore_eos", kGenerating},
    // No part of the answer.
    {"user"},
    {"metadata"},
    {"store"},
    {"safety_identifier"},
    {"prediction", kGenerating},
    {"prompt_cache_key", kGenerating},
    {"prompt_cache_options", kGenerating},
    {"prompt_cache_retention", kGenerating},
    // Not supported.
    {"logprobs", kGenerating, "false"},
    {"top_logprobs", kGenerating, "0"},
    {"echo", kGenerating, "false"},
    {"best_of", kGenerating, "1"},
    {"suffix", kCompletions, R"("")"},
    {"audio", kChat, "null"},
    {"modalities", kChat, R"(["text"])"},
    {"functions", kChat, "[]"},
    {"function_call", kChat, R"("none")"},
    {"moderation", kChat, "null"},
    {"reasoning_effort", kChat, "null"},
    {"verbosity", kChat, R"("medium")"},
    {"web_search_options", kChat, "null"},
    {"max_chunks_per_doc", kRerank, "1"},
    {"max_tokens_per_doc", kRerank, "null"},
    {"rank_fields", kRerank, R"(["text"])"},
});

// Counts punctuation, which is far quicker than parsing and meeting the limit there.
Result<> check_size(std::string_view body) {
  if (Bytes{body.size()} > kLargestBody) {
    return fail(Code::kTooLarge, "it is too large: the limit under /v1 is {}",
                to_string(kLargestBody));
  }
  size_t branches = 0;
  size_t commas = 0;
  bool is_in_string = false;
  for (size_t i = 0; i < body.size(); ++i) {
    const char c = body[i];
    if (c == '"') {
      is_in_string = !is_in_string;
    } else if (c == '\\') {
      ++i;
    } else if (!is_in_string) {
      branches += size_t{c == '[' || c == '{' || c == ':'};
      commas += size_t{c == ','};
    }
  }
  if (branches > kMostBranches) {
    return fail(Code::kTooLarge, "its JSON has {} arrays, objects and members, but the limit is {}",
                branches, kMostBranches);
  }
  if (commas >= kMostValues)
    return fail(Code::kTooLarge, "its JSON has more than the limit of {} values", kMostValues);
  return {};
}

Checked<> check_names(Route route, const Field& body) {
  for (const auto& [name, value] : *body.as<Json::Object>()) {
    if (value.is_null()) continue;
    const auto* found = std::ranges::find(kParameters, name, &Parameter::name);
    if (found == kParameters.end() || (found->routes & bit(route)) == 0) {
      std::vector<std::string_view> known;
      for (const Parameter& parameter : kParameters) {
        if (parameter.routes & bit(route)) known.push_back(parameter.name);
      }
      return body.refuse_member(name, known);
    }
    if (found->neutral.empty() || to_string(value) == found->neutral) continue;
    // The best n of n are all of them.
    if (name == "best_of" && body["n"] && body["n"].json() == value) continue;
    // There it is a number, and even 0 asks for the chosen token's.
    const bool is_count = name == "logprobs" && route == Route::kCompletions;
    return body[name].refuse(fmt::format("is not supported; leave it out, or set it to {}",
                                         is_count ? "null" : found->neutral),
                             "unsupported_parameter");
  }
  return {};
}

Checked<Prompt> read_prompt(const Field& field) {
  if (const auto* text = field.as<std::string>()) return Prompt{.text = *text};
  if (field.as<Json::Array>() == nullptr) return field.refuse_type("a string or an array");
  Prompt prompt{.kind = Prompt::Kind::kTokens};
  prompt.tokens.reserve(RATEIO_TRY(field.items(1, language::kMostPromptTokens)));
  for (const Json& item : *field.as<Json::Array>()) {
    // Only a token that is refused needs a name.
    const Checked<int64_t> token = Field(&item).integer(0, INT32_MAX);
    if (!token)
      return std::unexpected(field.item(prompt.tokens.size()).integer(0, INT32_MAX).error());
    prompt.tokens.push_back(static_cast<language::Token>(*token));
  }
  return prompt;
}

// A string, tokens, or an array of either.
Checked<std::vector<Prompt>> read_prompts(const Field& field) {
  const auto* items = field.as<Json::Array>();
  const bool is_several = items != nullptr && !items->empty() &&
                          (items->front().as<std::string>() || items->front().as<Json::Array>());
  const size_t count = is_several ? RATEIO_TRY(field.items(1, language::kMostSequences)) : 1;
  std::vector<Prompt> prompts;
  prompts.reserve(count);
  for (size_t i = 0; i < count; ++i)
    prompts.push_back(RATEIO_TRY(read_prompt(is_several ? field.item(i) : field)));
  return prompts;
}

Checked<> check_prompts(const language::Ask& ask, const Field& field) {
  Bytes text;
  size_t tokens = 0;
  for (const Prompt& prompt : ask.prompts) {
    text.count += prompt.text.size();
    tokens += prompt.tokens.size();
    if (ask.task == language::Ask::Task::kEmbed && prompt.text.empty() && prompt.tokens.empty())
      return field.refuse("has an empty string, which cannot be embedded");
  }
  if (text > language::kMostPromptText) {
    return field.refuse(fmt::format("has {} of text, but the limit is {}", to_string(text),
                                    to_string(language::kMostPromptText)),
                        kBeyondContext);
  }
  if (tokens > language::kMostPromptTokens) {
    return field.refuse(
        fmt::format("has {} tokens, but the limit is {}", tokens, language::kMostPromptTokens),
        kBeyondContext);
  }
  if (ask.prompts.size() * ask.choices > language::kMostSequences) {
    return field.refuse(
        fmt::format("has {} prompts of {} choices each, but the limit is {} choices in all",
                    ask.prompts.size(), ask.choices, language::kMostSequences));
  }
  return {};
}

Checked<std::vector<language::Sampling::Bias>> read_biases(const Field& field) {
  std::vector<language::Sampling::Bias> biases;
  if (!field) return biases;
  RATEIO_TRY(field.object());
  const Json::Object& members = *field.as<Json::Object>();
  if (members.size() > language::kMostBiases) {
    return field.refuse(
        fmt::format("has {} tokens, but the limit is {}", members.size(), language::kMostBiases));
  }
  for (const auto& member : members) {
    const std::string_view key = member.first;
    const language::Token token = parse_as<language::Token>(key).value_or(-1);
    if (token < 0)
      return field.refuse(fmt::format("has the key {}, which is no token's number", quote(key)));
    biases.push_back({token, RATEIO_TRY(field[key].number(-100, 100, 0))});
  }
  return biases;
}

Checked<language::Sampling> read_sampling(const Field& body) {
  language::Sampling sampling;
  sampling.temperature = RATEIO_TRY(body["temperature"].number(0, 2, 1));
  if (sampling.temperature < kLowestTemperature) sampling.temperature = 0;
  sampling.top_p = RATEIO_TRY(body["top_p"].number(0, 1, 1));
  sampling.min_p = RATEIO_TRY(body["min_p"].number(0, 1, 0));
  // Some clients say "all" with -1.
  const int64_t top_k = RATEIO_TRY(body["top_k"].integer(-1, INT32_MAX, 0));
  sampling.top_k = static_cast<uint32_t>(std::max<int64_t>(top_k, 0));
  sampling.presence_penalty = RATEIO_TRY(body["presence_penalty"].number(-2, 2, 0));
  sampling.frequency_penalty = RATEIO_TRY(body["frequency_penalty"].number(-2, 2, 0));
  sampling.repetition_penalty = RATEIO_TRY(body["repetition_penalty"].number(0.01, 10, 1));
  if (const Field seed = body["seed"])
    sampling.seed = static_cast<uint64_t>(RATEIO_TRY(seed.integer(INT64_MIN, INT64_MAX)));
  sampling.biases = RATEIO_TRY(read_biases(body["logit_bias"]));
  sampling.ignore_eos = RATEIO_TRY(body["ignore_eos"].boolean(false));
  return sampling;
}

Checked<std::vector<std::string>> read_stops(const Field& field) {
  const bool is_one = field.as<std::string>() != nullptr;
  const size_t count = is_one ? 1 : RATEIO_TRY(field.items(0, language::kMostStops));
  std::vector<std::string> stops;
  for (size_t i = 0; i < count; ++i) {
    const Field item = is_one ? field : field.item(i);
    const std::string_view stop = RATEIO_TRY(item.text());
    if (stop.size() > language::kLongestStop) {
      return item.refuse(
          fmt::format("has {} bytes, but the limit is {}", stop.size(), language::kLongestStop));
    }
    if (!stop.empty()) stops.emplace_back(stop);
  }
  return stops;
}

Checked<> read_generation(const Field& body, language::Ask& ask) {
  ask.choices = static_cast<uint32_t>(RATEIO_TRY(body["n"].integer(1, language::kMostChoices, 1)));
  for (const std::string_view name : {"max_tokens", "max_completion_tokens"}) {
    if (const Field field = body[name]) {
      const auto most = static_cast<uint32_t>(RATEIO_TRY(field.integer(1, INT32_MAX)));
      ask.max_tokens = std::min(most, ask.max_tokens.value_or(most));
    }
  }
  ask.manner.sampling = RATEIO_TRY(read_sampling(body));
  ask.manner.stops = RATEIO_TRY(read_stops(body["stop"]));
  if (!ask.manner.constraint) return {};
  constexpr std::string_view kConflict = "cannot be used with tools or a JSON response_format";
  if (!ask.manner.stops.empty()) {
    return body["stop"].refuse(fmt::format("{}, since it could cut the JSON short", kConflict),
                               "unsupported_parameter");
  }
  if (ask.manner.sampling.ignore_eos) {
    return body["ignore_eos"].refuse(fmt::format("{}, since the JSON must end", kConflict),
                                     "unsupported_parameter");
  }
  return {};
}

Checked<> read_delivery(const Field& body, Request& request) {
  Form& form = request.form;
  form.is_streamed = RATEIO_TRY(body["stream"].boolean(false));
  if (const Field options = body["stream_options"]) {
    RATEIO_TRY(options.object_of({"include_usage", "include_obfuscation"}));
    form.streams_usage = RATEIO_TRY(options["include_usage"].boolean(false));
  }
  form.is_base64 =
      RATEIO_TRY(body["encoding_format"].word({"float", "base64"}, "float")) == "base64";
  if (const Field tier = body["service_tier"]) {
    const bool is_flex =
        RATEIO_TRY(tier.word({"auto", "default", "flex", "scale", "priority", "fast"})) == "flex";
    form.service_tier = is_flex ? "flex" : "default";
    if (is_flex) request.asked_class = Class::kBatch;
  }
  request.priority = static_cast<uint64_t>(RATEIO_TRY(body["priority"].integer(0, INT64_MAX, 0)));
  return {};
}

}  // namespace

Checked<Json> parse_body(std::string_view body) {
  Result<Json> json = check_size(body).and_then([&] { return wire::parse_json(body); });
  if (!json) {
    return std::unexpected(
        Refusal{{json.error().code, "the body cannot be read: " + json.error().message}});
  }
  RATEIO_TRY(Field(&*json).object());
  return std::move(*json);
}

Checked<Request> decode_form(Route route, const Field& body) {
  RATEIO_TRY(check_names(route, body));
  Request request{.form = {.route = route}};
  RATEIO_TRY(read_delivery(body, request));
  return request;
}

Checked<Request> decode_request(Route route, const Field& body) {
  Request request = RATEIO_TRY(decode_form(route, body));
  for (const std::string_view name : {"dimensions", "prompt_name"}) {
    if (!body[name]) continue;
    return body[name].refuse("is not supported; leave it out, or set it to null",
                             "unsupported_parameter");
  }
  language::Ask& ask = request.ask;
  const Field prompts = body[prompt_parameter(route)];
  if (route == Route::kChat) {
    Chat chat = RATEIO_TRY(read_chat(body));
    ask.prompts.push_back({.kind = Prompt::Kind::kChat, .text = std::move(chat.json)});
    request.form.has_trigger = chat.constraint && !chat.constraint->trigger.empty();
    ask.manner.constraint = std::move(chat.constraint);
    request.form.may_call_tools = chat.may_call_tools;
  } else {
    ask.prompts = RATEIO_TRY(read_prompts(prompts));
    ask.manner.constraint = RATEIO_TRY(read_response_format(body));
  }
  if (route == Route::kEmbeddings) {
    ask.task = language::Ask::Task::kEmbed;
  } else {
    RATEIO_TRY(read_generation(body, ask));
  }
  if (route == Route::kCompletions && !ask.max_tokens) ask.max_tokens = kDefaultCompletionTokens;
  RATEIO_TRY(check_prompts(ask, prompts));
  request.form.sequences = static_cast<uint32_t>(ask.prompts.size()) * ask.choices;
  return request;
}

std::string_view prompt_parameter(Route route) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"messages", "prompt", "input", "documents"});
  return kNames[std::to_underlying(route)];
}

}  // namespace rateio::api::openai
