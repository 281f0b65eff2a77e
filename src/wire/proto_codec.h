// Between our types and the protocol's protobuf messages.
#pragma once

#include <span>

#include "wire/infer.h"

namespace google::protobuf {
class Message;
}

namespace rateio::wire {

struct ProtoRequest {
  std::string model;
  std::string version;
  // Even a request that is wrong says which model it was for.
  Result<InferRequest> request;
};

// Decodes a ModelInferRequest. Its raw contents go on sharing `bytes`.
Result<ProtoRequest> decode_proto_request(const Buffer& bytes);

// A ModelInferResponse, in parts that share the outputs' data. Outputs are always raw, which is the
// only form that Triton's client reads.
std::vector<Buffer> encode_proto_response(const InferResponse& response);

// The id in a ModelInferRequest, however wrong the rest is. Empty if that is no valid id.
std::string find_request_id(const Buffer& bytes);

// A ModelStreamInferResponse: around the parts of a ModelInferResponse, or with an error.
std::vector<Buffer> encode_stream_element(std::span<const Buffer> response);
std::vector<Buffer> encode_stream_error(std::string_view message, std::string_view id);

// Protobuf logs each message that it cannot parse, which would let clients fill the log.
void silence_protobuf();

// As Triton writes it: the schema's own field names, every field, and 64-bit numbers unquoted.
std::string to_json(const google::protobuf::Message& message);

}  // namespace rateio::wire
