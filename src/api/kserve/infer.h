// An inference call, from its decoded request to its response, for both protocols.
#pragma once

#include <functional>

#include "api/caller.h"
#include "net/http_message.h"
#include "wire/infer.h"

namespace rateio::api::kserve {

struct InferReply {
  wire::InferResponse response;
  // The value of the Server-Timing header.
  std::string timing;
  // Hold it until the client has the response.
  std::shared_ptr<const void> receipt;
};

using Decoded = std::variant<wire::InferRequest, Buffer>;

struct InferCall {
  std::string_view model;
  std::string_view version;
  Time arrived;
  Bytes body_size;
  // Called before infer() returns, once the model is known to exist. A body that is only the bytes
  // of one input is returned as it is, since only the model can tell its shape.
  std::function<Result<Decoded>()> decode;
  // Called on the connection's thread, so that the lane can start its next run.
  net::HttpResponse (*encode)(Result<InferReply>) = nullptr;
  // As it came, for an upstream model.
  const net::HttpRequest* request = nullptr;
  bool is_grpc = false;
};

// Checks the request and submits it. Unless that fails, `exchange` gets its response later.
Result<> infer(engine::Engine& engine, const Caller& caller, const InferCall& call,
               const std::shared_ptr<net::HttpExchange>& exchange);

}  // namespace rateio::api::kserve
