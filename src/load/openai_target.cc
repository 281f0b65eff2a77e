#include "load/openai_target.h"

#include <algorithm>

#include "base/text.h"
#include "load/outcome.h"
#include "wire/json.h"

namespace rateio::load {
namespace {

// Few enough for any context, even at a token for each letter.
constexpr size_t kRulerWords = 13;

// Sends trial requests. It has no answer where the server is only busy, which is not an error.
class Prober {
 public:
  // Its prompts follow from the seed and the purpose, whatever another prober had to ask.
  Prober(const Scenario& scenario, Caller& caller, std::string_view purpose)
      : scenario_(scenario), caller_(caller), purpose_(purpose) {}

  // No two of its generated prompts are alike, or like those of a run.
  Result<std::optional<Answer>> ask(const Stream& stream, const Recipe& recipe, TokenCounts lengths,
                                    uint64_t rows = 1) {
    RequestWriter writer(scenario_, stream, recipe, fmt::format("{} {}", purpose_, asked_));
    writer.skip(asked_++);
    if (!stream.is_streamed()) lengths.output = 0;
    Answer answer;
    const auto reply =
        caller_.call(writer.write(lengths, rows), stream.is_streamed(), scenario_.timeout, answer);
    if (!reply || outcome_of(*reply) != kError) {
      return reply && reply->succeeded() ? std::optional(std::move(answer)) : std::nullopt;
    }
    return fail(Code::kUnavailable, "{} failed a trial request: {}{}",
                net::to_string(scenario_.url), describe(*reply, stream.headers),
                stream.language.ignore_eos && reply->text.contains("ignore_eos")
                    ? "; set ignore_eos to false to leave it out"
                    : "");
  }

 private:
  const Scenario& scenario_;
  Caller& caller_;
  std::string_view purpose_;
  size_t asked_ = 0;
};

// The first request is bare, so that no mistake of the user's passes for a model that cannot chat.
// The second has the user's parameters, which the server may need, and is also another chance:
// llama-server fails a chat whose one token happens not to be UTF-8.
Result<Api> find_api(const Stream& stream, Prober prober) {
  if (stream.apis.size() == 1) return stream.api();
  std::optional<Error> first_error;
  for (const Api api : stream.apis) {
    Stream trial{.name = stream.name,
                 .model = stream.model,
                 .headers = stream.headers,
                 .apis = {api},
                 .language = {.ignore_eos = false}};
    const auto answer = prober.ask(trial, {}, {1, 1});
    if (answer) return api;
    trial.parameters = stream.parameters;
    if (prober.ask(trial, {}, {1, 1})) return api;
    if (!first_error) first_error = answer.error();
  }
  return std::unexpected(*first_error);
}

Result<std::shared_ptr<const Bodies>> read_bodies(Stream& stream) {
  Result<Bodies> bodies = parse_bodies(stream);
  if (!bodies) return fail(Code::kInvalid, "{}: {}", stream.inputs.file, bodies.error().message);
  if (!std::ranges::contains(stream.apis, bodies->api)) {
    return fail(Code::kInvalid, "{}: its requests are for {}, but the stream's keys are for {}",
                stream.inputs.file, name_of(bodies->api), name_of(stream.api()));
  }
  stream.apis = {bodies->api};
  return std::make_shared<const Bodies>(std::move(*bodies));
}

// With the default Tokenizing, a prompt has as many words as it is asked for tokens.
Result<Tokenizing> learn_tokenizing(const Stream& stream, Prober& prober) {
  const std::optional<Answer> one = RATEIO_TRY(prober.ask(stream, {}, {1, 1}));
  if (!one || !one->has_usage) return Tokenizing();
  Tokenizing found;
  // A short prompt gives a rough count, so that a longer one can refine it and still fit.
  size_t words = kRulerWords;
  for (int round = 0; round < 2 && words >= kRulerWords; ++round) {
    const std::optional<Answer> many = RATEIO_TRY(prober.ask(stream, {}, {words, 1}));
    if (!many || !many->has_usage) break;
    found = Tokenizing::fit(static_cast<double>(one->tokens.prompt), words,
                            static_cast<double>(many->tokens.prompt));
    words = found.words_for(mean_lengths(stream.language).prompt * 3 / 4);
  }
  return found;
}

// The median of a few average requests.
Result<std::optional<Duration>> time_alone(const Stream& stream, const Recipe& recipe,
                                           Prober& prober) {
  const TokenCounts lengths = mean_lengths(stream.language);
  const Range<int64_t> rows = stream.inputs.rows.value_or(Range<int64_t>{1, 1});
  std::vector<Duration> latencies;
  const Time end = now() + kProbingTime;
  for (int i = 0; i < kMostProbes && now() < end; ++i) {
    const Time start = now();
    if (!RATEIO_TRY(prober.ask(stream, recipe, lengths, (rows.least + rows.most) / 2))) break;
    latencies.push_back(now() - start);
  }
  if (latencies.empty()) return std::nullopt;
  std::ranges::sort(latencies);
  return latencies[(latencies.size() - 1) / 2];
}

Result<> check_parameters(const Stream& stream) {
  for (const char* name : {"model", "messages", "prompt", "input", "stream", "stream_options"}) {
    if (stream.parameters.contains(name)) {
      return fail(Code::kInvalid, "the parameter {} is one that rateio load sets itself", name);
    }
  }
  for (const char* name : {"max_tokens", "max_completion_tokens", "ignore_eos"}) {
    if (stream.parameters.contains(name) && stream.language.output_tokens.is_set()) {
      return fail(Code::kInvalid,
                  "the parameter {} is set by the keys output_tokens and ignore_eos", name);
    }
  }
  return {};
}

}  // namespace

std::vector<std::string> list_openai_models(const Stream& stream, Caller& caller,
                                            const net::Url& url) {
  net::ClientRequest request =
      net::make_http_request(openai_root(url), "/v1/models", stream.headers, "");
  request.keep = kLargestMetadata;
  const auto reply = caller.call(request, kPatience);
  if (!reply || !reply->succeeded()) return {};
  const Result<wire::Json> json = wire::parse_json(reply->text);
  const wire::Json* data = json ? json->find("data") : nullptr;
  if (!data || !data->as<wire::Json::Array>()) return {};
  std::vector<std::string> names;
  for (const wire::Json& model : *data->as<wire::Json::Array>()) {
    const wire::Json* id = model.find("id");
    if (id && id->as<std::string>()) names.push_back(*id->as<std::string>());
  }
  return names;
}

Result<OpenAiTarget> prepare_openai(const Scenario& scenario, Stream& stream, Caller& caller) {
  if (scenario.url.grpc) {
    return fail(Code::kInvalid,
                "OpenAI's API is not served over gRPC; give the server's HTTP port");
  }
  Language& language = stream.language;
  if (!language.fault.empty()) return fail(Code::kInvalid, "{}", language.fault);
  RATEIO_TRY(check_parameters(stream));
  OpenAiTarget target;
  if (stream.inputs.file_text) target.recipe.bodies = RATEIO_TRY(read_bodies(stream));
  const Api api = RATEIO_TRY(find_api(stream, Prober(scenario, caller, "api")));
  stream.apis = {api};
  if (!stream.is_streamed()) language.output_tokens = {};
  Prober prober(scenario, caller, "probe");
  if (language.prompt_tokens.is_set()) {
    target.recipe.tokenizing = RATEIO_TRY(learn_tokenizing(stream, prober));
  }
  target.lone_latency = RATEIO_TRY(time_alone(stream, target.recipe, prober));
  return target;
}

void await_openai(const Scenario& scenario, const Stream& stream, const Recipe& recipe,
                  Caller& caller) {
  const uint64_t output = stream.language.output_tokens.is_set() ? 1 : 0;
  std::ignore = Prober(scenario, caller, "wait").ask(stream, recipe, {1, output});
}

}  // namespace rateio::load
