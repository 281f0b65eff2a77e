#pragma once

#include "wire/infer.h"

namespace rateio::wire {

// Decodes `json_size` bytes of JSON, and the binary tensors that follow it, which go on sharing
// `body`. Requires json_size <= body.size(), and a body with Buffer::kPadding after it.
Result<InferRequest> decode_json_request(const Buffer& body, size_t json_size);

}  // namespace rateio::wire
