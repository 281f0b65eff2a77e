#pragma once

#include <span>
#include <string>
#include <string_view>

namespace rateio::api::kserve {

// What a path asks for. The views are into the path's segments.
struct Route {
  enum class Call {
    kUnknown,
    kUnsupported,  // One of Triton's extensions that this server lacks.
    kLive,
    kReady,
    kServerMetadata,
    kModelMetadata,
    kModelReady,
    kModelConfig,
    kStatistics,
    kInfer,
    kResidency,  // Our own, for a gateway.
  };

  Call call = Call::kUnknown;
  std::string_view model;
  std::string_view version;
};

Route find_route(std::span<const std::string> path);

}  // namespace rateio::api::kserve
