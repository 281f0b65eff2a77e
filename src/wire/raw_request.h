#pragma once

#include "base/signature.h"
#include "wire/infer.h"

namespace rateio::wire {

// Decodes a body that is only the bytes of a model's one input, whose shape follows from its size.
// If `batched` and another dimension is dynamic too, it is one row.
// A BYTES input is one element, with no length before it.
Result<InferRequest> decode_raw_request(const Buffer& body, const Signature& signature,
                                        bool batched);

}  // namespace rateio::wire
