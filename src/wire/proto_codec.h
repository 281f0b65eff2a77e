// Between our types and the protocol's protobuf messages.
#pragma once

#include "wire/infer.h"

namespace google::protobuf {
class Message;
}

namespace inference {
class ModelInferRequest;
class ModelInferResponse;
}  // namespace inference

namespace rateio::wire {

// Moves the raw contents out of `message` rather than copy them.
Result<InferRequest> decode_proto_request(inference::ModelInferRequest& message);

// Outputs are always raw, which is the only form that Triton's client reads.
void encode_proto_response(const InferResponse& response, inference::ModelInferResponse& message);

// As Triton writes it: the schema's own field names, every field, and 64-bit numbers unquoted.
std::string to_json(const google::protobuf::Message& message);

}  // namespace rateio::wire
