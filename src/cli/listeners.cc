#include "cli/listeners.h"

#include <fmt/ranges.h>

#include "base/log.h"
#include "cli/certificates.h"
#include "device/cpu/cores.h"
#include "net/commons.h"

namespace rateio::cli {
namespace {

constexpr unsigned kMostThreadsPerListener = 8;
constexpr uint32_t kMostScrapers = 256;

Result<net::Listener> listen_for(std::string_view name, const net::Address& address) {
  Result<net::Listener> listener = net::Listener::open(address);
  if (listener) return listener;
  return fail(listener.error().code,
              "cannot listen for {0}: {1}; change it with --{0}-port, --{0}-address or listen.{0}",
              name, listener.error().message);
}

std::vector<std::string_view> covered_by(const config::Tls* tls) {
  std::vector<std::string_view> names;
  if (tls && tls->http) names.emplace_back("http");
  if (tls && tls->grpc) names.emplace_back("grpc");
  if (tls && tls->metrics) names.emplace_back("metrics");
  return names;
}

}  // namespace

Result<> check_certificates(const config::Config& config) {
  if (!config.tls) return {};
  const Certificates::Loaded loaded = RATEIO_TRY(Certificates::load(*config.tls));
  Certificates::warn_if_out_of_date(*loaded.identity);
  return {};
}

struct Listeners::State {
  config::Limits limits;
  std::vector<std::string_view> covered;
  net::Listener http;
  net::Listener grpc;
  net::Listener metrics;
  // A reload may come before serve(), so the lock guards the two members after it.
  std::mutex mutex;
  // What is to be served, until there are certificates to hand it to.
  std::optional<Certificates::Loaded> first;
  std::optional<Certificates> certificates;
  // From check() to apply().
  std::optional<Certificates::Loaded> checked;
  std::optional<net::HttpServer> http_server;
  std::optional<net::HttpServer> grpc_server;
  std::optional<net::HttpServer> metrics_server;
};

Listeners::Listeners(std::unique_ptr<State> state) : state_(std::move(state)) {}
Listeners::Listeners(Listeners&& other) noexcept = default;
Listeners::~Listeners() = default;

Result<Listeners> Listeners::open(const config::Config& config) {
  std::optional<Certificates::Loaded> loaded;
  if (config.tls) loaded = RATEIO_TRY(Certificates::load(*config.tls));
  net::Listener http = RATEIO_TRY(listen_for("http", config.listen.http));
  net::Listener grpc = RATEIO_TRY(listen_for("grpc", config.listen.grpc));
  net::Listener metrics = RATEIO_TRY(listen_for("metrics", config.listen.metrics));
  log::info("listening: http={} grpc={} metrics={}", to_string(http.address()),
            to_string(grpc.address()), to_string(metrics.address()));
  auto state = std::make_unique<State>(config.limits, covered_by(config.tls.get()), std::move(http),
                                       std::move(grpc), std::move(metrics));
  if (loaded) {
    log::info("TLS covers {}; the certificate is {}",
              fmt::to_string(fmt::join(state->covered, ", ")), loaded->identity->description());
    Certificates::warn_if_out_of_date(*loaded->identity);
  }
  state->first = std::move(loaded);
  return Listeners(std::move(state));
}

void Listeners::serve(const Handlers& handlers, usage::AuditLog& audit,
                      prometheus::Registry& registry) {
  State& own = *state_;
  const std::scoped_lock lock(own.mutex);
  if (own.first) own.certificates.emplace(*std::exchange(own.first, {}), audit, registry);
  const auto tls_for = [&](std::string_view name) {
    return std::ranges::contains(own.covered, name) ? &*own.certificates : nullptr;
  };
  net::HttpServer::Options options{
      .threads = std::min(device::usable_cores(), kMostThreadsPerListener),
      .max_body = own.limits.request_size,
      .max_connections = own.limits.connections,
      .has_workroom = true,
      .commons =
          std::make_shared<net::Commons>(std::max(own.limits.queued_size, own.limits.request_size)),
      .tls = tls_for("http")};
  own.http_server.emplace(std::move(own.http), handlers.http, options);
  options.grpc = true;
  options.tls = tls_for("grpc");
  own.grpc_server.emplace(std::move(own.grpc), handlers.grpc, options);
  own.metrics_server.emplace(
      std::move(own.metrics), handlers.metrics,
      net::HttpServer::Options{.max_connections = std::min(own.limits.connections, kMostScrapers),
                               .commons = options.commons,
                               .tls = tls_for("metrics")});
}

Result<> Listeners::check(const config::Config& fresh) {
  if (covered_by(fresh.tls.get()) != state_->covered) {
    return fail(Code::kInvalid, "turning tls on or off for a listener needs a restart");
  }
  if (fresh.tls) state_->checked = RATEIO_TRY(Certificates::load(*fresh.tls));
  return {};
}

void Listeners::apply(const config::Config& fresh) {
  if (!fresh.tls) return;
  State& own = *state_;
  const std::scoped_lock lock(own.mutex);
  if (own.certificates) {
    own.certificates->replace(*std::exchange(own.checked, {}));
  } else {
    own.first = std::exchange(own.checked, {});
  }
}

void Listeners::leave() { state_->http_server->leave(); }

void Listeners::drain() {
  state_->http_server->drain();
  state_->grpc_server->drain();
}

void Listeners::close() {
  state_->http_server->wait();
  state_->grpc_server->wait();
  state_->metrics_server->drain();
  state_->metrics_server->wait();
  state_->certificates.reset();
}

}  // namespace rateio::cli
