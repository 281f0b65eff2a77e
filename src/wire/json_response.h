#pragma once

#include "wire/infer.h"

namespace rateio::wire {

// In one response. Each byte of a BYTES output counts as one.
inline constexpr int64_t kMaxJsonElements = int64_t{1} << 25;

// The JSON, and then the data of each binary output. Fails where what is wanted as JSON is too
// large, or is BYTES and not UTF-8.
Result<std::vector<Buffer>> encode_json_response(const InferResponse& response);

// Appends a tensor's object: with its data, or if `binary` with only the data's size.
Result<> append_json_tensor(std::string& json, const Tensor& tensor, bool binary);

// Appends `text` in quotes. Requires UTF-8.
void append_json_string(std::string& out, std::string_view text);

}  // namespace rateio::wire
