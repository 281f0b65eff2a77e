#include "api/caller.h"

#include "base/text.h"

namespace rateio::api {

Result<Caller> authenticate(engine::Engine& engine, std::optional<std::string_view> authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  std::optional<std::string_view> key;
  if (authorization) {
    // Another scheme is a wrong key rather than none, so it is never served as the anonymous
    // tenant.
    const bool is_bearer = equal_ignoring_case(authorization->substr(0, kScheme.size()), kScheme);
    key = is_bearer ? trim(authorization->substr(kScheme.size())) : std::string_view();
  }
  std::shared_ptr<const engine::Catalog> catalog = engine.catalog();
  const Result<TenantId> tenant = catalog->authenticate(key);
  if (!tenant) {
    engine.metrics().count_unauthenticated();
    return std::unexpected(tenant.error());
  }
  return Caller{std::move(catalog), *tenant};
}

}  // namespace rateio::api
