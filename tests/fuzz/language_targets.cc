// OpenAI's requests and answers, and the templates, schemas and outputs of language models.
#include "api/openai/request.h"
#include "api/openai/response.h"
#include "api/openai/texts.h"
#include "api/upstream/events.h"
#include "api/upstream/start.h"
#include "base/text.h"
#include "engine/text/parts.h"
#include "grammar_sampler.h"
#include "language/chat_template.h"
#include "language/constraints.h"
#include "language/control_text.h"
#include "language/stop_scanner.h"
#include "load/answer_reader.h"
#include "target.h"

namespace rateio::fuzz {
namespace {

namespace openai = api::openai;

template <typename T>
Result<T> plain(openai::Checked<T> checked) {
  return std::move(checked).transform_error([](const openai::Refusal& refusal) {
    sure(wire::parse_json(openai::encode_error(400, refusal)));
    return refusal.error;
  });
}

std::vector<std::string> samples_of(const language::Constraint& constraint) {
  RATEIO_CHECK(constraint.grammar.size() <= language::kLongestGrammar);
  const GrammarSampler sampler(constraint.grammar);
  std::minstd_rand random(constraint.grammar.size());
  std::vector<std::string> samples;
  for (int i = 0; i < 4; ++i) {
    if (auto text = sampler.sample(random)) samples.push_back(*std::move(text));
  }
  return samples;
}

// A grammar allows numbers beyond a double's range, and any depth.
void check_is_json(std::string text) {
  if (std::ranges::count(text, '[') + std::ranges::count(text, '{') > 30) return;
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  for (size_t at = text.size(); !text.contains("\\u") && at-- > 2;) {
    if (is_digit(text[at]) && is_digit(text[at - 1]) && is_digit(text[at - 2])) text.erase(at, 1);
  }
  const Result<wire::Json> json = wire::parse_json(text);
  if (json || (text.contains("\\u") && json.error().message.contains("number"))) return;
  check_failed((json.error().message + ": " + printable(text)).c_str());
}

// As a client would read it, streamed or whole.
void answer_with(std::string_view output, const openai::Form& form,
                 const std::vector<std::string>& stops) {
  language::StopScanner whole(stops);
  language::Piece all{.text = whole.add(output), .finish = language::Finish::kStop};
  if (!whole.has_stopped()) all.text += whole.finish();
  RATEIO_CHECK(is_utf8(all.text));
  const openai::Heading heading{form, "m", "n"};
  sure(wire::parse_json(sure(openai::encode_response(heading, {&all, 1}, {}))));

  language::StopScanner scanner(stops);
  openai::EventEncoder encoder(heading);
  std::string text;
  std::string events;
  for (const std::string_view bytes : pieces(output)) {
    if (scanner.has_stopped()) break;
    const language::Piece piece{.text = scanner.add(bytes)};
    text += piece.text;
    encoder.add(events, piece);
  }
  const language::Piece last{0, scanner.has_stopped() ? "" : scanner.finish(), all.finish};
  RATEIO_CHECK(text + last.text == all.text);
  encoder.add(events, last);
  encoder.finish(events, {});
  RATEIO_CHECK(load::AnswerReader(true, {}).read(events, {}));
}

Result<openai::Request> read_request(openai::Route route, std::string_view body) {
  const wire::Json json = RATEIO_TRY(plain(openai::parse_body(body)));
  return plain(openai::decode_request(route, openai::Field(&json)));
}

// What a client types never becomes a control token, unless the template takes text apart.
Result<> render(const language::ChatTemplate& chat_template, const language::Prompt& prompt) {
  static const language::ControlText controls({{"<|end|>", 1}, {"<s>", 2, true, true}});
  wire::Json chat = sure(wire::parse_json(prompt.text));
  controls.mark(chat);
  for (const language::PlainMessage& message : language::plain_messages(chat)) {
    for (const auto& part : controls.split(message.content)) RATEIO_CHECK(!part.control);
  }
  controls.split(RATEIO_TRY(chat_template.render(chat)));
  return {};
}

Result<> openai_chat(std::string_view input) {
  static const language::ChatTemplate chat_template = sure(language::ChatTemplate::parse(
      "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}", {}));
  const openai::Request request = RATEIO_TRY(read_request(openai::Route::kChat, input));
  RATEIO_TRY(render(chat_template, request.ask.prompts.at(0)));
  if (!request.ask.manner.constraint) return {};
  for (const std::string& output : samples_of(*request.ask.manner.constraint)) {
    answer_with(output, request.form, request.ask.manner.stops);
  }
  return {};
}

// With one encoder, as the first model.
engine::Catalog make_catalog() {
  engine::Edition edition;
  edition.config.tenants = {{.name = "default"}};
  for (const std::string& name :
       {std::string("m"), engine::text::tokenizer_of("m"), engine::text::graph_of("m")}) {
    edition.config.models.push_back({.name = name, .is_part = name != "m"});
  }
  return engine::Catalog(std::make_shared<const engine::Edition>(std::move(edition)));
}

// The other routes: completions, embeddings and reranking.
Result<> openai_texts(std::string_view input) {
  static const engine::Catalog catalog = make_catalog();
  using enum openai::Route;
  const wire::Json json = RATEIO_TRY(plain(openai::parse_body(input)));
  const openai::Field body(&json);
  openai::Route route = kRerank;
  if (body["prompt"]) route = kCompletions;
  if (body["input"]) route = kEmbeddings;
  if (route != kCompletions) {
    engine::Job job;
    std::optional<engine::Job> copy;
    Result<> added = plain(openai::add_texts(catalog, body, {{route}}, nullptr, job, copy));
    if (route == kRerank) return added;
    passes(added);
  }
  const language::Ask ask = RATEIO_TRY(plain(openai::decode_request(route, body))).ask;
  RATEIO_CHECK(!ask.prompts.empty() && ask.choices > 0 && ask.max_tokens != 0U);
  RATEIO_CHECK(ask.prompts.size() * ask.choices <= language::kMostSequences);
  return {};
}

// A template, and a request.
Result<> chat_template(std::string_view input) {
  auto [source, body] = parts<2>(input);
  if (body.empty()) body = R"({"messages": [{"role": "user", "content": " Olá, <s> 1,2 "}]})";
  const auto parsed = RATEIO_TRY(language::ChatTemplate::parse(source, {"<s>", "<|end|>"}));
  return render(parsed, RATEIO_TRY(read_request(openai::Route::kChat, body)).ask.prompts.at(0));
}

Result<> hold_to(const wire::Json& schema) {
  std::ranges::for_each(samples_of(RATEIO_TRY(language::constrain_to_schema(schema))),
                        check_is_json);
  return {};
}

Result<> json_schema(std::string_view input) {
  return hold_to(RATEIO_TRY(wire::parse_json(input)));
}

Result<> schema_pattern(std::string_view input) {
  if (!is_utf8(input)) return fail(Code::kInvalid, "JSON is UTF-8");
  return hold_to({wire::Json::Object{{"type", {"string"}}, {"pattern", {std::string(input)}}}});
}

// A model's bytes, and a stop string. A sandboxed one need not have kept to its grammar.
Result<> model_output(std::string_view input) {
  const auto [output, stop] = parts<2>(input);
  std::vector<std::string> stops;
  if (!stop.empty() && is_utf8(stop)) stops.emplace_back(stop);
  answer_with(output, {.may_call_tools = true, .has_trigger = input.size() % 2 == 0}, stops);
  return {};
}

Result<std::string> filter_events(std::span<const std::string_view> arrivals, bool shows_usage) {
  api::upstream::EventFilter filter(R"("ours")", shows_usage);
  std::string out;
  for (const std::string_view bytes : arrivals) {
    const engine::Relay::Passed passed = RATEIO_TRY(filter.read(bytes, out));
    if (passed.failure) return fail(Code::kInvalid, "the stream failed");
    if (passed.is_done) break;
  }
  return out;
}

// As the gateway reads it: a stream, a whole answer or a refusal.
Result<> upstream_answer(std::string_view input) {
  const Buffer body = Buffer::copy_of(input);
  RATEIO_CHECK(is_utf8(api::upstream::error_of({.body = body}).message));
  api::upstream::usage_of(input);
  const Buffer renamed = api::upstream::renamed(body, R"("ours")");
  if (wire::parse_json(input)) {
    const wire::Json json = sure(wire::parse_json(renamed.view()));
    const wire::Json* model = json.find("model");
    RATEIO_CHECK(model == nullptr || model->is_null() || *model == wire::Json{"ours"});
    return {};
  }
  const bool shows_usage = input.size() % 2 == 0;
  const std::string whole = RATEIO_TRY(filter_events({&input, 1}, shows_usage));
  RATEIO_CHECK(RATEIO_TRY(filter_events(pieces(input), shows_usage)) == whole);
  if (whole.empty()) return fail(Code::kInvalid, "it has no event");
  return {};
}

// As `rateio load` reads it.
Result<> load_answer(std::string_view input) {
  load::error_message(input);
  std::vector<load::Event> events;
  load::EventReader cutter;
  load::AnswerReader reader(!input.starts_with('{'), {8, 8});
  bool is_reading = true;
  for (Duration time{}; const std::string_view bytes : pieces(input)) {
    std::ranges::move(RATEIO_TRY(cutter.read(bytes)), std::back_inserter(events));
    is_reading = is_reading && reader.read(bytes, ++time);
  }
  RATEIO_CHECK(sure(load::EventReader().read(input)) == events);
  net::ClientReply reply{.kind = net::ClientReply::Kind::kHttp, .status = 200};
  reader.finish(reply);
  if (!reply.succeeded()) return fail(Code::kInvalid, "it failed: {}", printable(reply.text));
  return {};
}

}  // namespace

std::vector<Target> language_targets() {
  return {{"openai_chat", openai_chat},         {"openai_texts", openai_texts},
          {"chat_template", chat_template},     {"json_schema", json_schema},
          {"schema_pattern", schema_pattern},   {"model_output", model_output},
          {"upstream_answer", upstream_answer}, {"load_answer", load_answer}};
}

}  // namespace rateio::fuzz
