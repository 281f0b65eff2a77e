#pragma once

#include "net/http_message.h"

namespace rateio::api::kserve {

// Lets one message of a ModelStreamInfer call be served as a ModelInfer call: what is sent to the
// result reaches `exchange` as a ModelStreamInferResponse. An error travels in that too, unless it
// is about the key or the call has Triton's header `triton_grpc_error: true`. It then ends the
// call.
std::shared_ptr<net::HttpExchange> as_unary(const net::HttpRequest& request,
                                            std::shared_ptr<net::HttpExchange> exchange);

}  // namespace rateio::api::kserve
