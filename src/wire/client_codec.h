// The protocol from the client's side: requests to bytes, and bytes to a model's metadata.
#pragma once

#include <map>

#include "base/signature.h"
#include "wire/infer.h"

namespace rateio::wire {

// Text must be UTF-8, here and in every name.
using RequestParameters = std::map<std::string, std::variant<bool, int64_t, double, std::string>>;

struct ModelName {
  std::string name;
  // Empty leaves the choice to the server.
  std::string version;
};

struct JsonRequest {
  std::string body;
  // How much of the body is JSON. Binary tensors follow it.
  size_t json_size = 0;
};

// Both send the request's inputs and the names of its outputs. With `binary`, tensors travel as
// bytes both ways.
Result<JsonRequest> encode_json_request(const InferRequest& request,
                                        const RequestParameters& parameters, bool binary);
std::string encode_proto_request(const ModelName& model, const InferRequest& request,
                                 const RequestParameters& parameters);

std::string encode_proto_metadata_request(const ModelName& model);

// A model's inputs, from its metadata.
Result<std::vector<TensorSpec>> decode_json_metadata(std::string_view json);
Result<std::vector<TensorSpec>> decode_proto_metadata(std::string_view bytes);

}  // namespace rateio::wire
