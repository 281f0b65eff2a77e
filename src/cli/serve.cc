#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "api/http_protocols.h"
#include "api/kserve/grpc_handler.h"
#include "api/metrics_handler.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/setup.h"
#include "device/cpu/cores.h"
#include "engine/card_watch.h"
#include "wire/proto_codec.h"

namespace rateio::cli {
namespace {

constexpr unsigned kMostThreadsPerListener = 8;

// Blocked in every thread, which inherits the mask, so that only sigwait() sees them.
sigset_t block_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  return signals;
}

void wait_for_stop(const sigset_t& signals) {
  for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGHUP;) {
    log::warning("SIGHUP is ignored: restart the server to apply a new config");
  }
}

// From now on Ctrl-C ends the process at once.
void allow_interruption() {
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
}

// The usual soft limit of 1,024 descriptors is far below the limit on connections.
void raise_descriptor_limit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

Result<net::Listener> listen_for(std::string_view name, const net::Address& address) {
  Result<net::Listener> listener = net::Listener::open(address);
  if (listener) return listener;
  return fail(listener.error().code,
              "cannot listen for {0}: {1}; change it with --{0}-port, --{0}-address or listen.{0}",
              name, listener.error().message);
}

Result<> run_server(Setup setup, const sigset_t& signals) {
  // Ports come before models, so that a busy one is known before any long download.
  net::Listener http = RATEIO_TRY(listen_for("http", setup.config.listen.http));
  net::Listener grpc = RATEIO_TRY(listen_for("grpc", setup.config.listen.grpc));
  net::Listener metrics = RATEIO_TRY(listen_for("metrics", setup.config.listen.metrics));
  log::info("listening: http={} grpc={} metrics={}", to_string(http.address()),
            to_string(grpc.address()), to_string(metrics.address()));
  for (const device::Device& device : setup.devices) {
    log::info("device {}: {}, with a budget of {} for models after a reserve of {}", device.name,
              device.description, to_string(device.budget), to_string(device.reserve));
  }

  const config::Limits limits = setup.config.limits;
  std::atomic<bool> nothing_to_serve = false;
  const auto on_started = [&](engine::Engine::Census census) {
    if (census.servable > 0) {
      log::info("ready: serving {} of {} model{}", census.servable, census.models,
                census.models == 1 ? "" : "s");
      return;
    }
    nothing_to_serve = true;
    kill(getpid(), SIGTERM);
  };
  engine::Engine engine(std::move(setup.config), setup.devices, setup.permits, on_started);
  std::optional<engine::CardWatch> card_watch(std::in_place, setup.devices, engine);
  net::HttpServer::Options options{
      .threads = std::min(device::usable_cores(), kMostThreadsPerListener),
      .max_body = limits.request_size,
      .max_connections = limits.connections,
      .max_arriving = std::max(limits.queued_size, limits.request_size)};
  api::HttpProtocols http_handler(engine);
  net::HttpServer http_server(std::move(http), http_handler, options);
  options.grpc = true;
  api::kserve::GrpcHandler grpc_handler(engine);
  net::HttpServer grpc_server(std::move(grpc), grpc_handler, options);
  api::MetricsHandler metrics_handler(engine);
  const net::HttpServer metrics_server(std::move(metrics), metrics_handler,
                                       {.max_connections = limits.connections});

  wait_for_stop(signals);
  if (!nothing_to_serve)
    log::info("stopping once the requests in flight are answered; Ctrl-C stops at once");
  allow_interruption();
  http_server.drain();
  grpc_server.drain();
  engine.drain();
  http_server.wait();
  grpc_server.wait();
  card_watch.reset();
  engine.stop();
  if (nothing_to_serve) return fail(Code::kUnavailable, "no model can be served");
  return {};
}

}  // namespace

int serve(const config::Arguments& arguments) {
  // Before set_up(), where the CUDA driver may start threads.
  const sigset_t signals = block_signals();
  auto setup = set_up(arguments);
  if (!setup) return setup.error();
  raise_descriptor_limit();
  wire::silence_protobuf();
  const Result<> served = run_server(std::move(*setup), signals);
  if (served) return kDone;
  log::error("{}", served.error().message);
  return served.error().code == Code::kInvalid ? kBadUsage : kFailed;
}

}  // namespace rateio::cli
