#include "api/kserve/http_route.h"

#include <algorithm>
#include <array>

namespace rateio::api::kserve {
namespace {

using Call = Route::Call;

constexpr auto kOtherExtensions = std::to_array<std::string_view>(
    {"systemsharedmemory", "cudasharedmemory", "trace", "logging", "generate", "generate_stream"});

Call other_call(std::string_view segment) {
  return std::ranges::contains(kOtherExtensions, segment) ? Call::kUnsupported : Call::kUnknown;
}

// The path after /v2/models/.
Route model_route(std::span<const std::string> path) {
  if (path.size() == 1 && path[0] == "stats") return {Call::kStatistics};
  Route route{.model = path[0]};
  path = path.subspan(1);
  if (path.size() >= 2 && path[0] == "versions") {
    route.version = path[1];
    path = path.subspan(2);
  }
  if (path.empty()) {
    route.call = Call::kModelMetadata;
  } else if (path.size() == 1 && path[0] == "infer") {
    route.call = Call::kInfer;
  } else if (path.size() == 1 && path[0] == "ready") {
    route.call = Call::kModelReady;
  } else if (path.size() == 1 && path[0] == "config") {
    route.call = Call::kModelConfig;
  } else if (path.size() == 1 && path[0] == "stats") {
    route.call = Call::kStatistics;
  } else {
    route.call = other_call(path[0]);
  }
  return route;
}

}  // namespace

Route find_route(std::span<const std::string> path) {
  if (path.empty() || path[0] != "v2") return {};
  if (path.size() == 1) return {Call::kServerMetadata};
  if (path[1] == "models" && path.size() > 2) return model_route(path.subspan(2));
  if (path[1] == "health" && path.size() == 3 && path[2] == "live") return {Call::kLive};
  if (path[1] == "health" && path.size() == 3 && path[2] == "ready") return {Call::kReady};
  if (path[1] == "residency" && path.size() == 2) return {Call::kResidency};
  return {other_call(path[1])};
}

}  // namespace rateio::api::kserve
