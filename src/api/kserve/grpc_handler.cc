#include "api/kserve/grpc_handler.h"

#include <charconv>

#include "api/kserve/descriptions.h"
#include "api/kserve/infer.h"
#include "api/kserve/reflection.h"
#include "api/kserve/stream.h"
#include "api/status.h"
#include "api/upstream/tensors.h"
#include "base/text.h"
#include "wire/proto_codec.h"

namespace rateio::api::kserve {
namespace {

// Empty for another service.
std::string_view method_of(std::string_view target) {
  constexpr std::string_view kService = "/inference.GRPCInferenceService/";
  return target.starts_with(kService) ? target.substr(kService.size()) : "";
}

net::HttpResponse encode_message(Result<InferReply> reply) {
  if (!reply) return grpc_error_response(reply.error());
  net::HttpResponse response = grpc_response(wire::encode_proto_response(reply->response));
  response.trailers.push_back({"server-timing", std::move(reply->timing)});
  response.keep_until_sent = std::move(reply->receipt);
  return response;
}

Result<> start_infer(engine::Engine& engine, const net::HttpRequest& request,
                     const std::shared_ptr<net::HttpExchange>& exchange) {
  const Caller caller = RATEIO_TRY(authenticate(engine, request));
  wire::ProtoRequest parsed = RATEIO_TRY(wire::decode_proto_request(request.body));
  const auto decode = [&]() -> Result<Decoded> {
    wire::InferRequest decoded = RATEIO_TRY(std::move(parsed.request));
    if (const auto header = request.header("grpc-timeout")) {
      const Duration left = RATEIO_TRY(parse_timeout(*header));
      decoded.timeout = std::min(left, decoded.timeout.value_or(left));
    }
    return decoded;
  };
  return infer(engine, caller,
               {parsed.model, parsed.version, request.arrived, Bytes{request.body.size()}, decode,
                encode_message, &request, true},
               exchange);
}

net::HttpResponse response_of(Result<std::string> message) {
  return message ? grpc_response({Buffer::adopt(std::move(*message))})
                 : grpc_error_response(message.error());
}

// The serialised answer to a call that only asks about the server or a model, unless it comes
// later.
Result<std::optional<std::string>> describe(engine::Engine& engine, std::string_view method,
                                            const net::HttpRequest& request,
                                            const std::shared_ptr<net::HttpExchange>& exchange) {
  const auto readiness = [](bool ready) {
    inference::ServerReadyResponse message;
    message.set_ready(ready);
    return message.SerializeAsString();
  };
  if (method == "ServerReady") return readiness(engine.is_ready());
  if (method == "ServerLive") {
    inference::ServerLiveResponse message;
    message.set_live(true);
    return message.SerializeAsString();
  }
  if (method != "ServerMetadata" && method != "ModelReady" && method != "ModelMetadata" &&
      method != "ModelConfig" && method != "ModelStatistics") {
    return fail(Code::kUnsupported, "the call {} is not supported", quote(request.target));
  }

  const Caller caller = RATEIO_TRY(authenticate(engine, request));
  if (method == "ServerMetadata") return server_metadata().SerializeAsString();
  // The requests of these calls have the same fields.
  inference::ModelReadyRequest model;
  if (!model.ParseFromString(request.body.view())) {
    return fail(Code::kInvalid, "the message is not a valid {} request", method);
  }
  const std::string& name = model.name();
  const std::string& version = model.version();
  if (method == "ModelReady")
    return readiness(check_model_ready(caller, name, version).has_value());
  if (method == "ModelStatistics") {
    return RATEIO_TRY(model_statistics(caller, engine.metrics(), name, version))
        .SerializeAsString();
  }
  if (upstream::forward_description(engine, caller, {name, version, method == "ModelConfig", true},
                                    exchange)) {
    return std::nullopt;
  }
  const auto answer = [caller, name, version,
                       is_config = method == "ModelConfig"]() -> Result<std::string> {
    if (is_config) return RATEIO_TRY(model_config(caller, name, version)).SerializeAsString();
    return RATEIO_TRY(model_metadata(caller, name, version)).SerializeAsString();
  };
  const auto respond = [answer](const Result<>& loaded) {
    return response_of(loaded.and_then(answer));
  };
  if (respond_once_described(engine, caller, name, version, exchange, respond)) return std::nullopt;
  return RATEIO_TRY(answer());
}

}  // namespace

Result<Duration> parse_timeout(std::string_view text) {
  constexpr std::string_view kUnits = "numSMH";
  constexpr auto kNanoseconds = std::to_array<double>({1, 1e3, 1e6, 1e9, 60e9, 3600e9});
  uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || text.end() - end != 1 || !kUnits.contains(*end)) {
    return fail(Code::kInvalid, "grpc-timeout {} is not a number and a unit", quote(text));
  }
  const double nanoseconds = count * kNanoseconds[kUnits.find(*end)];
  return Duration(
      static_cast<int64_t>(std::min(nanoseconds, static_cast<double>(kLongestDuration.count()))));
}

void GrpcHandler::handle(net::HttpRequest request,
                         const std::shared_ptr<net::HttpExchange>& exchange) {
  const Result<> served = serve(request, exchange);
  if (!served) exchange->respond(grpc_error_response(served.error()));
}

// Unless it fails, `exchange` gets its response.
Result<> GrpcHandler::serve(const net::HttpRequest& request,
                            const std::shared_ptr<net::HttpExchange>& exchange) {
  const std::string_view method = method_of(request.target);
  if (method == "ModelInfer") return start_infer(engine(), request, exchange);
  if (method.starts_with("Repository")) return repository_.serve_grpc(method, request, exchange);
  if (method == "ModelStreamInfer") {
    const std::shared_ptr<net::HttpExchange> element = as_unary(request, exchange);
    Result<> started = start_infer(engine(), request, element);
    if (started || started.error().code == Code::kUnauthenticated) return started;
    element->respond(grpc_error_response(started.error()));
  } else if (request.target == "/grpc.health.v1.Health/Check") {
    exchange->respond(Health::check(engine().is_ready()));
  } else if (request.target == "/grpc.health.v1.Health/Watch") {
    health_.watch(engine().is_ready(), exchange);
  } else if (is_reflection(request.target)) {
    if (!has_admin_key(*engine().catalog(), request)) RATEIO_TRY(authenticate(engine(), request));
    net::HttpResponse response = response_of(RATEIO_TRY(reflect(request.body.view())));
    response.part = net::HttpResponse::Part::kNotLast;
    exchange->respond(std::move(response));
  } else if (auto message = RATEIO_TRY(describe(engine(), method, request, exchange))) {
    exchange->respond(response_of(*std::move(message)));
  }
  return {};
}

std::optional<net::HttpProblem> GrpcHandler::screen(const net::HttpRequest& head) {
  return method_of(head.target).starts_with("Repository") ? repository_.screen(head)
                                                          : EngineHandler::screen(head);
}

bool GrpcHandler::takes_many(std::string_view target) {
  return method_of(target) == "ModelStreamInfer" || is_reflection(target);
}

net::HttpResponse GrpcHandler::explain(const net::HttpProblem& problem) {
  Code code = problem.status == 413 || problem.status == 431 ? Code::kTooLarge : Code::kInvalid;
  if (problem.status == 401) code = Code::kUnauthenticated;
  if (problem.status == 500) code = Code::kInternal;
  if (problem.status == 503) code = Code::kUnavailable;
  if (problem.status == 408) code = Code::kTimeout;
  if (problem.status == 415) code = Code::kUnsupported;
  if (!problem.invites_retry) return grpc_error_response({code, problem.message});
  return grpc_error_response({Code::kOverloaded, problem.message, std::chrono::seconds(1)});
}

}  // namespace rateio::api::kserve
