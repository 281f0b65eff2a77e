#include <unistd.h>

#include <csignal>

#include "api/admin/http_handler.h"
#include "api/dashboard/http_handler.h"
#include "api/http_protocols.h"
#include "api/kserve/grpc_handler.h"
#include "api/metrics_handler.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/listeners.h"
#include "cli/reloader.h"
#include "cli/setup.h"
#include "engine/card_watch.h"
#include "engine/changes.h"
#include "engine/tracer.h"
#include "usage/records.h"
#include "wire/proto_codec.h"

namespace rateio::cli {
namespace {

// From now on Ctrl-C ends the process at once.
void allow_interruption() {
  sigset_t ctrl_c;
  sigemptyset(&ctrl_c);
  sigaddset(&ctrl_c, SIGINT);
  pthread_sigmask(SIG_UNBLOCK, &ctrl_c, nullptr);
}

Result<> run_server(const config::Arguments& arguments, Setup setup, const sigset_t& signals) {
  // Ports and records come before models, so that a clash is known before any long download.
  const usage::Records records = RATEIO_TRY(usage::Records::claim(setup.config.state));
  Listeners listeners = RATEIO_TRY(Listeners::open(setup.config));
  for (const device::Device& device : setup.devices) {
    log::info("device {}: {}, with a budget of {} for models after a reserve of {}", device.name,
              device.description, to_string(device.budget), to_string(device.reserve));
  }

  engine::Engine engine(std::move(setup.config), setup.devices, setup.permits);
  RATEIO_TRY(engine.audit().open(records.folder()));
  engine.audit().record({.actor = "server",
                         .action = "start",
                         .details = engine::list_contents(engine.catalog()->config())});
  const auto accountant = RATEIO_TRY(engine::Accountant::open(engine, records.folder()));
  const auto rollouts = RATEIO_TRY(engine::Rollouts::open(engine, records.folder()));
  const engine::Tracer tracer(engine);
  Reloader reloader(arguments, engine, listeners, *accountant);
  api::admin::HttpHandler admin(engine, *rollouts, std::bind_front(&Reloader::ask, &reloader));
  api::dashboard::HttpHandler dashboard(engine, *accountant, *rollouts);
  api::HttpProtocols http(engine, admin, dashboard);
  api::kserve::GrpcHandler grpc(engine);
  api::MetricsHandler metrics(engine);

  std::atomic<bool> nothing_to_serve = false;
  engine.start([&](engine::Engine::Census census) {
    if (census.servable > 0) {
      log::info("ready: serving {} of {} model{}", census.servable, census.models,
                census.models == 1 ? "" : "s");
      reloader.allow();
      return;
    }
    nothing_to_serve = true;
    kill(getpid(), SIGTERM);
  });
  std::optional<engine::CardWatch> card_watch(std::in_place, setup.devices, engine);
  listeners.serve({http, grpc, metrics}, engine.audit(), engine.metrics().registry());

  for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGHUP;) {
    reloader.ask("SIGHUP", {});
  }
  if (!nothing_to_serve)
    log::info("stopping once the requests in flight are answered; Ctrl-C stops at once");
  allow_interruption();
  listeners.drain();
  engine.drain();
  reloader.stop();
  listeners.close();
  card_watch.reset();
  engine.stop();
  engine.audit().record({.actor = "server", .action = "stop"});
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
  const Result<> served = run_server(arguments, std::move(*setup), signals);
  if (served) return kDone;
  log::error("{}", served.error().message);
  return served.error().code == Code::kInvalid ? kBadUsage : kFailed;
}

}  // namespace rateio::cli
