#include "api/kserve/grpc_server.h"

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <climits>

#include "api/kserve/descriptions.h"
#include "api/kserve/infer.h"
#include "api/status.h"
#include "base/clock.h"
#include "base/text.h"
#include "wire/inference.grpc.pb.h"
#include "wire/proto_codec.h"

namespace rateio::api::kserve {
namespace {

using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;
using inference::ModelSelector;
using inference::NoArguments;

grpc::Status to_status(const Error& error) {
  return {static_cast<grpc::StatusCode>(grpc_status(error.code)), printable(error.message)};
}

Result<Caller> authenticate_call(engine::Engine& engine, const Context& context) {
  const auto found = context.client_metadata().find("authorization");
  if (found == context.client_metadata().end()) return authenticate(engine, std::nullopt);
  return authenticate(engine, std::string_view(found->second.data(), found->second.size()));
}

// The sooner of the request's own timeout and the call's deadline.
std::optional<Duration> timeout_of(std::optional<Duration> timeout, const Context& context) {
  const Duration left = context.deadline() - std::chrono::system_clock::now();
  if (left > timeout.value_or(kLongestDuration)) return timeout;
  return std::max(left, Duration::zero());
}

// Deletes itself when gRPC is done with the call, which is only ever after Finish().
class InferReactor final : public Reactor {
 public:
  InferReactor(engine::Engine& engine, Context& context, inference::ModelInferRequest& request,
               inference::ModelInferResponse& response)
      : engine_(engine), context_(context), response_(response) {
    const Time arrived = now();
    const auto decode = [&](const engine::ServedModel&) {
      Result<wire::InferRequest> decoded = wire::decode_proto_request(request);
      if (decoded) decoded->timeout = timeout_of(decoded->timeout, context);
      return decoded;
    };
    const auto id = authenticate_call(engine, context).and_then([&](const Caller& caller) {
      return infer(engine, caller,
                   {request.model_name(), request.model_version(), arrived, decode,
                    [this](Result<InferReply> reply) { respond(std::move(reply)); }});
    });
    if (!id) {
      Finish(to_status(id.error()));
      return;
    }
    id_ = *id;
    engine.dispatch();
  }

  void OnCancel() override {
    if (id_) engine_.cancel(*id_);
  }

  void OnDone() override { delete this; }

 private:
  void respond(Result<InferReply> reply) {
    if (!reply) {
      Finish(to_status(reply.error()));
      return;
    }
    wire::encode_proto_response(reply->response, response_);
    receipt_ = std::move(reply->receipt);
    context_.AddTrailingMetadata("server-timing", reply->timing);
    Finish(grpc::Status::OK);
  }

  engine::Engine& engine_;
  Context& context_;
  inference::ModelInferResponse& response_;
  std::optional<RequestId> id_;
  std::shared_ptr<const void> receipt_;
};

class Service final : public inference::GRPCInferenceService::CallbackService {
 public:
  explicit Service(engine::Engine& engine) : engine_(engine) {}

  Reactor* ModelInfer(Context* context, const inference::ModelInferRequest* request,
                      inference::ModelInferResponse* response) override {
    // The message is this call's alone, and taking its bytes spares a copy.
    return new InferReactor(engine_, *context, const_cast<inference::ModelInferRequest&>(*request),
                            *response);
  }

  Reactor* ServerLive(Context* context, const NoArguments* /*request*/,
                      inference::Liveness* response) override {
    response->set_live(true);
    return finish(*context, grpc::Status::OK);
  }

  Reactor* ServerReady(Context* context, const NoArguments* /*request*/,
                       inference::Readiness* response) override {
    response->set_ready(engine_.is_ready());
    return finish(*context, grpc::Status::OK);
  }

  Reactor* ServerMetadata(Context* context, const NoArguments* /*request*/,
                          inference::ServerMetadataResponse* response) override {
    return describe(*context, *response, [](const Caller&) { return server_metadata(); });
  }

  Reactor* ModelReady(Context* context, const ModelSelector* model,
                      inference::Readiness* response) override {
    return describe(*context, *response, [&](const Caller& caller) {
      inference::Readiness readiness;
      readiness.set_ready(check_model_ready(caller, model->name(), model->version()).has_value());
      return readiness;
    });
  }

  Reactor* ModelMetadata(Context* context, const ModelSelector* model,
                         inference::ModelMetadataResponse* response) override {
    return describe(*context, *response, [&](const Caller& caller) {
      return model_metadata(caller, model->name(), model->version());
    });
  }

  Reactor* ModelConfig(Context* context, const ModelSelector* model,
                       inference::ModelConfigResponse* response) override {
    return describe(*context, *response, [&](const Caller& caller) {
      return model_config(caller, model->name(), model->version());
    });
  }

  Reactor* ModelStatistics(Context* context, const ModelSelector* model,
                           inference::ModelStatisticsResponse* response) override {
    return describe(*context, *response, [&](const Caller& caller) {
      return model_statistics(caller, engine_.metrics(), model->name(), model->version());
    });
  }

 private:
  static Reactor* finish(Context& context, const grpc::Status& status) {
    Reactor* reactor = context.DefaultReactor();
    reactor->Finish(status);
    return reactor;
  }

  template <typename Response, typename Describe>
  Reactor* describe(Context& context, Response& response, Describe make) {
    Result<Response> made = authenticate_call(engine_, context).and_then([&](const Caller& caller) {
      return Result<Response>(make(caller));
    });
    if (!made) return finish(context, to_status(made.error()));
    response = std::move(*made);
    return finish(context, grpc::Status::OK);
  }

  engine::Engine& engine_;
};

}  // namespace

struct GrpcServer::State {
  explicit State(engine::Engine& engine) : service(engine) {}

  Service service;
  std::unique_ptr<grpc::Server> server;
};

Result<std::unique_ptr<GrpcServer>> GrpcServer::start(net::Listener listener,
                                                      engine::Engine& engine) {
  auto state = std::make_unique<State>(engine);
  const std::string address = to_string(listener.address());
  // gRPC binds for itself, and does not say why it could not. The listener has found that out.
  close(listener.release());

  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials());
  // Otherwise a second server could take the same port, and half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(static_cast<int>(
      std::min<uint64_t>(engine.catalog()->config().limits.request_size.count, INT_MAX)));
  builder.RegisterService(&state->service);
  state->server = builder.BuildAndStart();
  if (!state->server) return fail(Code::kUnavailable, "{} could not be bound", address);
  return std::unique_ptr<GrpcServer>(new GrpcServer(std::move(state)));
}

GrpcServer::GrpcServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

GrpcServer::~GrpcServer() { state_->server->Shutdown(); }

}  // namespace rateio::api::kserve
