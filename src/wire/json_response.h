#pragma once

#include "wire/infer.h"

namespace rateio::wire {

// The JSON, and then the data of each binary output. Fails where a BYTES output that is wanted as
// JSON is not UTF-8.
Result<std::vector<Buffer>> encode_json_response(const InferResponse& response);

// Appends `text` in quotes. Requires UTF-8.
void append_json_string(std::string& out, std::string_view text);

}  // namespace rateio::wire
