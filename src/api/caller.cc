#include "api/caller.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"

namespace rateio::api {
namespace {

std::optional<std::string_view> key_of(const net::HttpRequest& request) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::optional<std::string_view> authorization = request.header("Authorization");
  if (!authorization) return std::nullopt;
  // Another scheme is a wrong key rather than none, so it is never served as the anonymous tenant.
  const bool is_bearer = equal_ignoring_case(authorization->substr(0, kScheme.size()), kScheme);
  return is_bearer ? trim(authorization->substr(kScheme.size())) : std::string_view();
}

// The place of the request's key among `digests`.
std::optional<size_t> find_key(std::span<const Sha256> digests, const net::HttpRequest& request) {
  const std::optional<std::string_view> key = key_of(request);
  if (!key || digests.empty()) return std::nullopt;
  const Sha256 digest = sha256(*key);
  const auto found = std::ranges::find_if(
      digests, [&](const Sha256& each) { return equal_in_constant_time(each, digest); });
  return found == digests.end() ? std::nullopt : std::optional(found - digests.begin());
}

// Repeats are one list. What is longer than this is malformed, and still is when cut.
std::string joined(const net::HttpRequest& request, std::string_view name) {
  constexpr size_t kLongest = 1024;
  std::string list;
  for (const auto& [key, value] : request.headers) {
    if (list.size() >= kLongest || !equal_ignoring_case(key, name)) continue;
    if (!list.empty()) list += ',';
    list.append(value, 0, kLongest - list.size());
  }
  return list;
}

std::unexpected<Error> refuse(engine::Engine& engine, const net::HttpRequest& request,
                              std::string_view door, std::string message) {
  engine.metrics().count_unauthenticated();
  engine.audit().note_failed_login(door, request.peer, key_of(request).has_value());
  return std::unexpected(Error{Code::kUnauthenticated, std::move(message)});
}

Result<TenantId> tenant_of(const engine::Catalog& catalog, const net::HttpRequest& request) {
  if (!has_gateway_key(catalog, request)) {
    return catalog.authenticate(key_of(request));
  }
  const std::optional<std::string_view> name = request.header(kTenantHeader);
  if (!name) {
    return fail(Code::kUnauthenticated, R"(a gateway must name its tenant: send "{}: NAME")",
                kTenantHeader);
  }
  if (const std::optional<TenantId> tenant = catalog.find_tenant(*name)) return *tenant;
  return fail(Code::kUnauthenticated, "the gateway names tenant {}, which this server lacks",
              quote(*name));
}

}  // namespace

Result<Caller> authenticate(engine::Engine& engine, const net::HttpRequest& request) {
  Caller caller{engine.catalog()};
  const Result<TenantId> tenant = tenant_of(*caller.catalog, request);
  if (!tenant) return refuse(engine, request, "tenant", tenant.error().message);
  caller.tenant = *tenant;
  if (caller.catalog->config().tracing || engine.forwarder().is_used()) {
    caller.traceparent = joined(request, "traceparent");
    caller.tracestate = joined(request, "tracestate");
  }
  return caller;
}

net::Party party_of(const engine::Catalog& catalog, const net::HttpRequest& request) {
  if (const Result<TenantId> tenant = tenant_of(catalog, request)) {
    return static_cast<net::Party>(*tenant);
  }
  const bool is_operator = has_admin_key(catalog, request) || has_gateway_key(catalog, request) ||
                           find_key(catalog.config().metrics_keys, request);
  return is_operator ? net::Party::kOperator : net::Party::kStranger;
}

bool has_admin_key(const engine::Catalog& catalog, const net::HttpRequest& request) {
  return find_key(catalog.config().admin_keys, request).has_value();
}

bool has_gateway_key(const engine::Catalog& catalog, const net::HttpRequest& request) {
  return find_key(catalog.config().gateway_keys, request).has_value();
}

Result<std::string> authenticate_admin(engine::Engine& engine, const net::HttpRequest& request) {
  const std::shared_ptr<const engine::Catalog> catalog = engine.catalog();
  const std::vector<Sha256>& keys = catalog->config().admin_keys;
  if (const std::optional<size_t> place = find_key(keys, request)) {
    return fmt::format("admin key {:02x} from {}", fmt::join(std::span(keys[*place]).first(4), ""),
                       request.peer);
  }
  return refuse(engine, request, "admin",
                keys.empty() ? "the admin API is closed, since the config has no admin_keys"
                             : R"(this needs an admin key: send "Authorization: Bearer KEY")");
}

Result<> authenticate_scraper(engine::Engine& engine, const net::HttpRequest& request) {
  const std::shared_ptr<const engine::Catalog> catalog = engine.catalog();
  const std::vector<Sha256>& keys = catalog->config().metrics_keys;
  if (keys.empty() || find_key(keys, request) || has_admin_key(*catalog, request)) return {};
  return refuse(engine, request, "metrics",
                R"(this needs one of metrics_keys: send "Authorization: Bearer KEY")");
}

}  // namespace rateio::api
