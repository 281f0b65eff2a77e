// gRPC's server reflection, which lets tools such as grpcurl work without a .proto file.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace rateio::api::kserve {

bool is_reflection(std::string_view target);

// From a ServerReflectionRequest to its response, both serialised.
Result<std::string> reflect(std::string_view message);

}  // namespace rateio::api::kserve
