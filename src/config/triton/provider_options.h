// The options of ONNX Runtime's CUDA and TensorRT providers that a config.pbtxt may set. A provider
// refuses the whole session for one that it does not know or cannot parse.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace rateio::config {

// Each returns the value as the provider spells it, or says why the option is not passed on.
Result<std::string> cuda_option(std::string_view key, std::string_view value);
Result<std::string> tensorrt_option(std::string_view key, std::string_view value);

// As Triton spells them.
std::optional<bool> parse_switch(std::string_view text);

}  // namespace rateio::config
