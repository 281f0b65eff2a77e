#pragma once

#include "engine/engine.h"

namespace rateio::api {

// Who is asking, and the snapshot that their request is served from.
struct Caller {
  std::shared_ptr<const engine::Catalog> catalog;
  TenantId tenant{};
};

// `authorization` is the header, or the gRPC metadata, of that name.
Result<Caller> authenticate(engine::Engine& engine, std::optional<std::string_view> authorization);

}  // namespace rateio::api
