// Between a gRPC client's messages and an upstream's HTTP, which has the binary tensor extension.
#pragma once

#include "wire/infer.h"

namespace rateio::api::upstream {

// The JSON of a request whose inputs follow it as bytes, with every parameter of `message`.
// `decoded` is that ModelInferRequest.
Result<std::string> json_of_request(const Buffer& message, const wire::InferRequest& decoded);

// A ModelInferResponse, in parts. `response` has all but the outputs.
Result<std::vector<Buffer>> proto_of_response(std::string_view json, std::string_view binary,
                                              wire::InferResponse response);

// A ModelConfigResponse, or a ModelMetadataResponse.
Result<std::string> proto_of_description(std::string_view json, bool is_config);

}  // namespace rateio::api::upstream
