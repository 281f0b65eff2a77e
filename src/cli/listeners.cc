#include "cli/listeners.h"

#include "base/log.h"
#include "device/cpu/cores.h"

namespace rateio::cli {
namespace {

constexpr unsigned kMostThreadsPerListener = 8;

Result<net::Listener> listen_for(std::string_view name, const net::Address& address) {
  Result<net::Listener> listener = net::Listener::open(address);
  if (listener) return listener;
  return fail(listener.error().code,
              "cannot listen for {0}: {1}; change it with --{0}-port, --{0}-address or listen.{0}",
              name, listener.error().message);
}

}  // namespace

struct Listeners::State {
  config::Limits limits;
  net::Listener http;
  net::Listener grpc;
  net::Listener metrics;
  std::optional<net::HttpServer> http_server;
  std::optional<net::HttpServer> grpc_server;
  std::optional<net::HttpServer> metrics_server;
};

Listeners::Listeners(std::unique_ptr<State> state) : state_(std::move(state)) {}
Listeners::Listeners(Listeners&& other) noexcept = default;
Listeners::~Listeners() = default;

Result<Listeners> Listeners::open(const config::Config& config) {
  net::Listener http = RATEIO_TRY(listen_for("http", config.listen.http));
  net::Listener grpc = RATEIO_TRY(listen_for("grpc", config.listen.grpc));
  net::Listener metrics = RATEIO_TRY(listen_for("metrics", config.listen.metrics));
  log::info("listening: http={} grpc={} metrics={}", to_string(http.address()),
            to_string(grpc.address()), to_string(metrics.address()));
  return Listeners(
      std::make_unique<State>(config.limits, std::move(http), std::move(grpc), std::move(metrics)));
}

void Listeners::serve(const Handlers& handlers) {
  State& own = *state_;
  net::HttpServer::Options options{
      .threads = std::min(device::usable_cores(), kMostThreadsPerListener),
      .max_body = own.limits.request_size,
      .max_connections = own.limits.connections,
      .max_arriving = std::max(own.limits.queued_size, own.limits.request_size)};
  own.http_server.emplace(std::move(own.http), handlers.http, options);
  options.grpc = true;
  own.grpc_server.emplace(std::move(own.grpc), handlers.grpc, options);
  own.metrics_server.emplace(std::move(own.metrics), handlers.metrics,
                             net::HttpServer::Options{.max_connections = own.limits.connections});
}

// PLACEHOLDER
Result<> Listeners::check(const config::Config&) const { return {}; }
void Listeners::apply(const config::Config&) {}

void Listeners::drain() {
  state_->http_server->drain();
  state_->grpc_server->drain();
}

void Listeners::close() {
  state_->http_server->wait();
  state_->grpc_server->wait();
  state_->metrics_server->drain();
  state_->metrics_server->wait();
}

}  // namespace rateio::cli
