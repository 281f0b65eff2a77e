#pragma once

#include "engine/engine.h"
#include "net/http_message.h"
#include "net/party.h"

namespace rateio::api {

// Counts only beside one of `gateway_keys`.
inline constexpr std::string_view kTenantHeader = "Rateio-Tenant";

// Who is asking, and the snapshot that their request is served from.
struct Caller {
  std::shared_ptr<const engine::Catalog> catalog;
  TenantId tenant{};
  // For the job. Empty unless the server traces or forwards.
  std::string traceparent;
  std::string tracestate;
};

// These count a failure, and note it in the audit log.
Result<Caller> authenticate(engine::Engine& engine, const net::HttpRequest& request);
// Returns the administrator as the audit log names them.
Result<std::string> authenticate_admin(engine::Engine& engine, const net::HttpRequest& request);
// Admits anyone, unless the config has `metrics_keys`. An admin key will do too.
Result<> authenticate_scraper(engine::Engine& engine, const net::HttpRequest& request);

// Counts no failure.
net::Party party_of(const engine::Catalog& catalog, const net::HttpRequest& request);

bool has_admin_key(const engine::Catalog& catalog, const net::HttpRequest& request);
bool has_gateway_key(const engine::Catalog& catalog, const net::HttpRequest& request);

}  // namespace rateio::api
