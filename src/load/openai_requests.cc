#include "load/openai_requests.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/text.h"
#include "load/samples.h"
#include "wire/json.h"

namespace rateio::load {
namespace {

using wire::Json;

struct Route {
  Api api;
  std::string_view path;
  // The member that holds the text.
  std::string_view member;
};

constexpr auto kRoutes = std::to_array<Route>({{Api::kChat, "/v1/chat/completions", "messages"},
                                               {Api::kCompletions, "/v1/completions", "prompt"},
                                               {Api::kEmbeddings, "/v1/embeddings", "input"}});

void append_member(std::string& body, std::string_view name, const Json& value) {
  wire::append_json(body, Json{std::string(name)});
  body += ':';
  wire::append_json(body, value);
  body += ',';
}

bool is_set_by(const Stream& stream, const std::string& name) {
  if (name == "max_tokens" || name == "max_completion_tokens" || name == "ignore_eos") {
    return stream.language.output_tokens.is_set();
  }
  return name == "model" || name == "stream" || name == "stream_options" ||
         stream.parameters.contains(name);
}

Result<> add_body(Bodies& bodies, const Stream& stream, const Json& json) {
  const size_t number = bodies.members.size() + 1;
  if (number > kMostFileSamples) {
    return fail(Code::kInvalid, "has more than the limit of {} requests", kMostFileSamples);
  }
  // As in a file for OpenAI's batches.
  const Json& body = json.find("body") ? *json.find("body") : json;
  const auto* route =
      std::ranges::find_if(kRoutes, [&](const Route& each) { return body.find(each.member); });
  if (route == kRoutes.end()) {
    return fail(Code::kInvalid,
                R"(request {} is not an object with "messages", "prompt" or "input")", number);
  }
  if (number > 1 && route->api != bodies.api) {
    return fail(Code::kInvalid, "request {} is for {} but the first is for {}; use two streams",
                number, name_of(route->api), name_of(bodies.api));
  }
  bodies.api = route->api;
  std::string& members = bodies.members.emplace_back();
  for (const auto& [name, value] : *body.as<Json::Object>()) {
    if (!is_set_by(stream, name)) append_member(members, name, value);
  }
  return {};
}

Result<> add_bodies(Bodies& bodies, const Stream& stream, const Json& json) {
  const auto* list = json.as<Json::Array>();
  if (!list) return add_body(bodies, stream, json);
  for (const Json& item : *list) RATEIO_TRY(add_body(bodies, stream, item));
  return {};
}

Result<> add_lines(Bodies& bodies, const Stream& stream, const Error& of_whole) {
  size_t number = 0;
  for (const auto part : std::views::split(*stream.inputs.file_text, '\n')) {
    ++number;
    const std::string_view line = trim(std::string_view(part));
    if (line.empty()) continue;
    const Result<Json> json = wire::parse_json(line);
    if (!json && bodies.members.empty()) return std::unexpected(of_whole);
    if (!json) return fail(Code::kInvalid, "line {}: {}", number, json.error().message);
    RATEIO_TRY(add_bodies(bodies, stream, *json));
  }
  return {};
}

size_t count_prefix_words(const Language& language, const Tokenizing& tokenizing) {
  return static_cast<size_t>(std::lround(language.shared_prefix / tokenizing.per_word));
}

}  // namespace

Result<Bodies> parse_bodies(const Stream& stream) {
  Bodies bodies;
  const Result<Json> whole = wire::parse_json(*stream.inputs.file_text);
  RATEIO_TRY(whole ? add_bodies(bodies, stream, *whole) : add_lines(bodies, stream, whole.error()));
  if (bodies.members.empty()) return fail(Code::kInvalid, "holds no request");
  return bodies;
}

net::Url openai_root(net::Url url) {
  const auto strip = [&](std::string_view end) {
    if (url.prefix.ends_with(end)) url.prefix.resize(url.prefix.size() - end.size());
  };
  strip("/v1");
  for (const Route& route : kRoutes) strip(route.path);
  return url;
}

RequestWriter::RequestWriter(const Scenario& scenario, const Stream& stream, Recipe recipe,
                             std::string_view purpose)
    : url_(openai_root(scenario.url)),
      stream_(&stream),
      recipe_(std::move(recipe)),
      headers_(stream.headers),
      lengths_(make_random(scenario.seed, stream.name, "lengths")),
      prompts_(make_random(scenario.seed, stream.name, purpose),
               make_random(scenario.seed, stream.name, "prefix"),
               count_prefix_words(stream.language, recipe_.tokenizing)) {
  headers_.emplace_back("content-type", "application/json");
}

OpenAiRequest RequestWriter::next(size_t row) {
  const TokenCounts lengths = draw_lengths(stream_->language, row, lengths_);
  const Range<int64_t> rows = stream_->inputs.rows.value_or(Range<int64_t>{1, 1});
  return write(lengths, rows.least + lengths_() % (rows.most - rows.least + 1));
}

void RequestWriter::append_prompt(std::string& body, uint64_t tokens) {
  const auto& own = stream_->language.prompts;
  wire::append_json(body, Json{own ? (*own)[written_++ % own->size()]
                                   : prompts_.next(recipe_.tokenizing.words_for(tokens))});
}

OpenAiRequest RequestWriter::write(TokenCounts lengths, uint64_t rows) {
  const Api api = stream_->api();
  std::string body = "{";
  if (recipe_.bodies) {
    body += recipe_.bodies->members[written_++ % recipe_.bodies->members.size()];
  } else if (api == Api::kChat) {
    body += R"("messages":[{"role":"user","content":)";
    append_prompt(body, lengths.prompt);
    body += "}],";
  } else if (api == Api::kCompletions) {
    body += R"("prompt":)";
    append_prompt(body, lengths.prompt);
    body += ',';
  } else {
    body += R"("input":[)";
    for (uint64_t row = 0; row < rows; ++row) {
      append_prompt(body, lengths.prompt);
      body += row + 1 < rows ? "," : "],";
    }
    lengths.prompt *= rows;
  }
  if (stream_->is_streamed()) body += R"("stream":true,"stream_options":{"include_usage":true},)";
  if (lengths.output > 0) {
    append_member(body, "max_tokens", Json{static_cast<int64_t>(lengths.output)});
    if (stream_->language.ignore_eos) body += R"("ignore_eos":true,)";
  }
  for (const auto& [name, value] : stream_->parameters) {
    append_member(body, name, std::visit([](const auto& each) { return Json{each}; }, value));
  }
  append_member(body, "model", Json{stream_->model.name});
  body.back() = '}';
  const std::string_view path = std::ranges::find(kRoutes, api, &Route::api)->path;
  return {net::make_http_request(url_, path, headers_, body), lengths};
}

}  // namespace rateio::load
