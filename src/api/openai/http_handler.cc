#include "api/openai/http_handler.h"

#include <openssl/rand.h>

#include <array>
#include <ctime>

#include "api/openai/replies.h"
#include "api/openai/texts.h"
#include "api/status.h"
#include "api/upstream/text.h"
#include "base/check.h"
#include "base/text.h"
#include "engine/shadow.h"
#include "engine/text/parts.h"
#include "net/http_reader.h"

namespace rateio::api::openai {
namespace {

template <typename T>
Checked<T> checked(Result<T> result) {
  return std::move(result).transform_error([](Error error) { return Refusal{std::move(error)}; });
}

std::string make_nonce() {
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuv";
  std::array<unsigned char, 20> random{};
  RATEIO_CHECK(RAND_bytes(random.data(), random.size()) == 1);
  std::string nonce;
  for (const unsigned char byte : random) nonce += kDigits[byte % kDigits.size()];
  return nonce;
}

// `path` is what follows /v1.
std::optional<Route> find_route(std::span<const std::string> path) {
  if (path.size() == 2 && path[0] == "chat" && path[1] == "completions") return Route::kChat;
  if (path.size() == 1 && path[0] == "completions") return Route::kCompletions;
  if (path.size() == 1 && path[0] == "embeddings") return Route::kEmbeddings;
  if (path.size() == 1 && path[0] == "rerank") return Route::kRerank;
  return std::nullopt;
}

Checked<engine::Catalog::Route> find_model(const Caller& caller, std::string_view name) {
  const auto found = caller.catalog->route(caller.tenant, name, "");
  if (found) return *found;
  if (const auto meant = name_for_repository(caller, name)) return find_model(caller, *meant);
  return std::unexpected(Refusal{
      {Code::kNotFound, found.error().message + "; GET /v1/models lists those that there are"},
      "model",
      "model_not_found"});
}

Checked<> check_route(const engine::Catalog& catalog, ModelId id, Route route) {
  const config::Model& model = catalog.model(id);
  const auto refuse = [&](const std::string& why) {
    return std::unexpected(Refusal{
        {Code::kInvalid, "model " + quote(model.name) + why}, "model", "model_not_supported"});
  };
  if (upstream::takes_text(model)) return {};
  if (model.language) {
    if (route != Route::kRerank) return {};
    return refuse(" is a GGUF model, and only ONNX encoders rerank");
  }
  if (const Result<> takes = engine::text::check_takes_text(catalog, id); !takes) {
    return refuse(" " + takes.error().message + ", so it takes tensors; send them to /v2/models/" +
                  model.name + "/infer");
  }
  if (route == Route::kEmbeddings || route == Route::kRerank) return {};
  return refuse(" is not a GGUF model, so it writes no text; an encoder serves /v1/embeddings");
}

std::string list_models(const Caller& caller, int64_t created) {
  const engine::Catalog& catalog = *caller.catalog;
  std::string listed;
  for (const ModelId id : catalog.versions(caller.tenant, "")) {
    const config::Model& model = catalog.model(id);
    const bool takes_text = model.language || upstream::takes_text(model) ||
                            engine::text::is_listed(catalog, caller.tenant, id);
    if (!takes_text || catalog.find(caller.tenant, model.name, "") != id) continue;
    if (!listed.empty()) listed += ',';
    listed += encode_model(model.name, created);
  }
  return R"({"object":"list","data":[)" + listed + "]}";
}

// `path` is what follows /v1/models.
Checked<std::string> describe_models(const Caller& caller, std::span<const std::string> path,
                                     int64_t created) {
  if (path.empty()) return list_models(caller, created);
  std::string name = path.front();
  for (const std::string& segment : path.subspan(1)) name += '/' + segment;
  const ModelId id = RATEIO_TRY(find_model(caller, name)).model;
  RATEIO_TRY(check_route(*caller.catalog, id, Route::kEmbeddings));
  return encode_model(name, created);
}

Checked<> add_ask(const Field& body, Heading heading,
                  const std::shared_ptr<net::HttpExchange>& exchange, engine::Job& job) {
  Request request = RATEIO_TRY(decode_request(heading.form.route, body));
  heading.form = request.form;
  job.asked_class = request.asked_class;
  if (request.priority > 0) job.priority = request.priority;
  job.stream = make_reply_stream(std::move(heading), exchange);
  job.ask = std::make_shared<const language::Ask>(std::move(request.ask));
  return {};
}

Checked<> submit(engine::Engine& engine, const Caller& caller, Route route, std::string_view text,
                 Time arrived, const std::shared_ptr<net::HttpExchange>& exchange) {
  const wire::Json json = RATEIO_TRY(parse_body(text));
  const Field body(&json);
  auto versions = RATEIO_TRY(find_model(caller, RATEIO_TRY(body["model"].text())));
  const upstream::TextCall call{route, arrived, text, body};
  if (RATEIO_TRY(upstream::forward_text(engine, caller, versions, call, exchange))) return {};
  const ModelId id = versions.model;
  const config::Model& model = caller.catalog->model(id);
  const Heading heading{{.route = route}, model.name, make_nonce(), std::time(nullptr)};
  engine::Job job{.tenant = caller.tenant,
                  .step = {.model = id, .bytes = Bytes{text.size()}},
                  .arrived = arrived,
                  .timeout = model.timeout,
                  .priority = model.default_priority,
                  .traceparent = caller.traceparent,
                  .tracestate = caller.tracestate};
  std::optional<engine::Job> copy = engine::shadow_of(job, versions.shadow);
  Checked<> made =
      check_route(*caller.catalog, id, route)
          .and_then([&] { return checked(caller.catalog->check_admission(caller.tenant)); })
          .and_then([&] {
            return model.language ? add_ask(body, heading, exchange, job)
                                  : add_texts(*caller.catalog, body, heading, exchange, job, copy);
          });
  if (!made) {
    engine.count_refusal(id, caller.tenant, made.error().error, arrived, caller.traceparent,
                         caller.tracestate);
    return made;
  }
  if (copy) copy->ask = job.ask;
  exchange->on_disconnect(
      [&engine, submitted = engine.submit(std::move(job))] { engine.cancel(submitted); });
  if (copy) engine.submit(*std::move(copy));
  return {};
}

// The response, unless it comes later.
Checked<std::optional<net::HttpResponse>> serve(
    engine::Engine& engine, int64_t started, const net::HttpRequest& request,
    const std::shared_ptr<net::HttpExchange>& exchange) {
  const std::vector<std::string> segments = request.path();
  const auto path = std::span(segments).subspan(1);
  const std::optional<Route> route = find_route(path);
  if (!route && (path.empty() || path[0] != "models")) {
    return refusal_response(
        {fail(Code::kNotFound,
              "there is nothing at {}; under /v1 there are chat/completions, completions, "
              "embeddings, rerank and models",
              quote(request.target.substr(0, request.target.find('?'))))
             .error(),
         "", "unknown_url"});
  }
  if (route ? request.method != "POST" : request.method != "GET" && request.method != "HEAD") {
    net::HttpResponse response = refusal_response(
        405, {{Code::kInvalid, route ? "this route takes POST" : "this route takes GET"},
              "",
              "method_not_allowed"});
    response.add_header("Allow", route ? "POST" : "GET, HEAD");
    return response;
  }
  const Caller caller = RATEIO_TRY(checked(authenticate(engine, request)));
  if (!route) return json_response(RATEIO_TRY(describe_models(caller, path.subspan(1), started)));
  RATEIO_TRY(submit(engine, caller, *route, request.body.view(), request.arrived, exchange));
  return std::nullopt;
}

}  // namespace

HttpHandler::HttpHandler(engine::Engine& engine)
    : EngineHandler(engine), started_(std::time(nullptr)) {}

void HttpHandler::handle(net::HttpRequest request,
                         const std::shared_ptr<net::HttpExchange>& exchange) try {
  auto response = serve(engine(), started_, request, exchange);
  if (!response) {
    exchange->respond(refusal_response(response.error()));
  } else if (response->has_value()) {
    exchange->respond(std::move(**response));
  }
} catch (const std::bad_alloc&) {
  exchange->respond(explain(net::out_of_memory()));
}

net::HttpResponse HttpHandler::explain(const net::HttpProblem& problem) {
  const Code code = problem.invites_retry ? Code::kOverloaded : Code::kInvalid;
  return refusal_response(problem.status, {{code, problem.message}});
}

}  // namespace rateio::api::openai
