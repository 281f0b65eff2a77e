#include "api/kserve/http_handler.h"

#include "api/kserve/descriptions.h"
#include "api/kserve/http_route.h"
#include "api/kserve/infer.h"
#include "api/status.h"
#include "api/upstream/tensors.h"
#include "base/number.h"
#include "base/text.h"
#include "wire/json_request.h"
#include "wire/json_response.h"
#include "wire/proto_codec.h"

namespace rateio::api::kserve {
namespace {

using Call = Route::Call;

constexpr std::string_view kJsonSizeHeader = "Inference-Header-Content-Length";

Result<Decoded> decode(const net::HttpRequest& request) {
  size_t json_size = request.body.size();
  if (const auto header = request.header(kJsonSizeHeader)) {
    json_size = parse_as<size_t>(*header).value_or(SIZE_MAX);
    if (json_size > request.body.size()) {
      return fail(Code::kInvalid, "{} is {}, but it must be a number of bytes up to the body's {}",
                  kJsonSizeHeader, quote(*header), request.body.size());
    }
    if (json_size == 0) return request.body;
  }
  return wire::decode_json_request(request.body, json_size);
}

net::HttpResponse encode(Result<InferReply> reply) {
  if (!reply) return error_response(reply.error());
  Result<std::vector<Buffer>> parts = wire::encode_json_response(reply->response);
  if (!parts) return error_response(parts.error());
  net::HttpResponse response{.body = std::move(*parts),
                             .keep_until_sent = std::move(reply->receipt)};
  const bool has_binary = response.body.size() > 1;
  response.add_header("Content-Type", has_binary ? "application/octet-stream" : "application/json");
  if (has_binary)
    response.add_header(kJsonSizeHeader, std::to_string(response.body.front().size()));
  response.add_header("Server-Timing", std::move(reply->timing));
  return response;
}

// KServe's client reads "live" or "ready", depending on the call and its version.
net::HttpResponse health(bool ready, int status) {
  return json_response(ready ? R"({"live":true,"ready":true})" : R"({"live":true,"ready":false})",
                       status);
}

Result<std::string> describe(engine::Engine& engine, const Caller& caller, const Route& route) {
  switch (route.call) {
    case Call::kServerMetadata:
      return wire::to_json(server_metadata());
    case Call::kModelMetadata:
      return wire::to_json(RATEIO_TRY(model_metadata(caller, route.model, route.version)));
    case Call::kModelConfig:
      return wire::to_json(RATEIO_TRY(model_config(caller, route.model, route.version)).config());
    case Call::kStatistics:
      return wire::to_json(
          RATEIO_TRY(model_statistics(caller, engine.metrics(), route.model, route.version)));
    case Call::kResidency:
      return upstream::describe_residency(engine, *caller.catalog, caller.tenant);
    case Call::kModelReady: {
      RATEIO_TRY(check_model_ready(caller, route.model, route.version));
      std::string json = R"({"name":)";
      wire::append_json_string(json, route.model);
      return json + R"(,"ready":true})";
    }
    default:
      return fail(Code::kUnsupported,
                  "this extension is not supported; GET /v2 lists those that are");
  }
}

// The response, unless it comes later.
Result<std::optional<net::HttpResponse>> serve(engine::Engine& engine,
                                               const net::HttpRequest& request,
                                               const std::shared_ptr<net::HttpExchange>& exchange) {
  const std::vector<std::string> path = request.path();
  const Route route = find_route(path);
  if (route.call == Call::kUnknown) {
    return fail(
        Code::kNotFound,
        "there is nothing at {}; this server speaks KServe v2, as in POST /v2/models/NAME/infer, "
        "and OpenAI's API, as in POST /v1/chat/completions",
        quote(request.target.substr(0, request.target.find('?'))));
  }
  const bool wants_post = route.call == Call::kInfer;
  const bool allowed =
      wants_post ? request.method == "POST" : request.method == "GET" || request.method == "HEAD";
  if (!allowed && route.call != Call::kUnsupported) {
    return wants_post ? refuse_method("POST", "this route takes POST")
                      : refuse_method("GET, HEAD", "this route takes GET");
  }
  if (route.call == Call::kLive || route.call == Call::kReady) {
    const bool ready = engine.is_ready();
    return health(ready, ready || route.call == Call::kLive ? 200 : 503);
  }

  // No one tenant's failure, or its removal, is to take a model out of a gateway's service.
  if (route.call == Call::kResidency && has_gateway_key(*engine.catalog(), request)) {
    return json_response(upstream::describe_residency(engine, *engine.catalog(), std::nullopt));
  }

  const Caller caller = RATEIO_TRY(authenticate(engine, request));
  if (route.call == Call::kModelMetadata || route.call == Call::kModelConfig) {
    const bool is_config = route.call == Call::kModelConfig;
    if (upstream::forward_description(engine, caller, {route.model, route.version, is_config},
                                      exchange)) {
      return std::nullopt;
    }
    const auto respond = [&engine, caller, path](const Result<>& loaded) {
      const auto json = loaded.and_then([&] { return describe(engine, caller, find_route(path)); });
      return json ? json_response(*json) : error_response(json.error());
    };
    if (respond_once_described(engine, caller, route.model, route.version, exchange, respond)) {
      return std::nullopt;
    }
  }
  if (route.call != Call::kInfer) return json_response(RATEIO_TRY(describe(engine, caller, route)));
  const auto decode_body = [&] { return decode(request); };
  RATEIO_TRY(infer(engine, caller,
                   {route.model, route.version, request.arrived, Bytes{request.body.size()},
                    decode_body, encode, &request},
                   exchange));
  return std::nullopt;
}

}  // namespace

void HttpHandler::handle(net::HttpRequest request,
                         const std::shared_ptr<net::HttpExchange>& exchange) {
  auto response = serve(engine(), request, exchange);
  if (!response) {
    exchange->respond(error_response(response.error()));
  } else if (response->has_value()) {
    exchange->respond(std::move(**response));
  }
}

// Binary tensors are at most copied.
size_t HttpHandler::work_in(const net::HttpRequest& request) {
  size_t json_size = request.body.size();
  if (const auto header = request.header(kJsonSizeHeader)) {
    std::from_chars(header->begin(), header->end(), json_size);
  }
  return std::min(json_size, request.body.size()) + request.body.size() / 16;
}

net::HttpResponse HttpHandler::explain(const net::HttpProblem& problem) {
  return error_response(problem.status, problem.message);
}

}  // namespace rateio::api::kserve
