// An inference call, from its decoded request to its response, for both protocols.
#pragma once

#include <functional>

#include "api/caller.h"
#include "wire/infer.h"

namespace rateio::api::kserve {

struct InferReply {
  wire::InferResponse response;
  // The value of the Server-Timing header.
  std::string timing;
  // Hold it until the client has the response.
  std::shared_ptr<const void> receipt;
};

struct InferCall {
  std::string_view model;
  std::string_view version;
  Time arrived;
  // Called before infer() returns, once the model is known to be there.
  std::function<Result<wire::InferRequest>(const engine::ServedModel&)> decode;
  // Called once, on any thread, unless infer() fails.
  std::move_only_function<void(Result<InferReply>)> respond;
};

// Checks the request and submits it. The caller then calls Engine::dispatch().
Result<RequestId> infer(engine::Engine& engine, const Caller& caller, InferCall call);

}  // namespace rateio::api::kserve
