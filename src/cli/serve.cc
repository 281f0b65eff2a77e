#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "api/admin/http_handler.h"
#include "api/dashboard/http_handler.h"
#include "api/http_protocols.h"
#include "api/kserve/grpc_handler.h"
#include "api/metrics_handler.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/config_watch.h"
#include "cli/daemon.h"
#include "cli/listeners.h"
#include "cli/reloader.h"
#include "cli/setup.h"
#include "cli/supervisor.h"
#include "engine/card_watch.h"
#include "engine/changes.h"
#include "engine/strain_watch.h"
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

// How a server behaves as one of several.
struct Replica {
  // Set with --watch, or to poll.
  std::optional<Sha256> files;
  Duration between_looks{};
  Duration drain_delay{};
  std::string pool;
};

Result<Replica> read_replica(const config::Arguments& arguments, const ServeArguments& own) {
  constexpr Duration kLongestDelay = std::chrono::hours(1);
  Replica replica{.pool = own.pool};
  if (own.drain_delay && *own.drain_delay != "0s") {
    const Result<Duration> delay = parse_duration(*own.drain_delay);
    if (!delay || *delay > kLongestDelay) {
      return fail(Code::kInvalid, "--drain-delay must be a time of up to 1h, such as 5s, not {}",
                  quote(*own.drain_delay));
    }
    replica.drain_delay = *delay;
  }
  if (!own.pool.empty() && (std::ranges::count(own.pool, '/') != 1 || own.pool.starts_with('/') ||
                            own.pool.ends_with('/') || printable(own.pool) != own.pool)) {
    return fail(Code::kInvalid,
                "--pool must be the pod's namespace, a slash and its label rateio.dev/pool, not {}",
                quote(own.pool));
  }
  if (own.watch || (arguments.control.mode == "poll" && own.poll_seconds > 0)) {
    replica.files = RATEIO_TRY(ConfigWatch::look(arguments));
    replica.between_looks = std::chrono::seconds(own.watch ? 1 : own.poll_seconds);
  }
  return replica;
}

Result<> run_server(const config::Arguments& arguments, const Replica& replica, Setup setup,
                    const sigset_t& signals) {
  // Ports and records come before models, so that a clash is known before any long download.
  const usage::Records records = RATEIO_TRY(usage::Records::claim(setup.config.state));
  Listeners listeners = RATEIO_TRY(Listeners::open(setup.config));
  for (const device::Device& device : setup.devices) {
    log::info("device {}: {}, with a budget of {} for models after a reserve of {}", device.name,
              device.description, to_string(device.budget), to_string(device.reserve));
  }
  if (const config::Limits& limits = setup.config.limits; limits != config::Limits()) {
    log::info("limits: request_size {}, queued_size {}, connections {}",
              to_string(limits.request_size), to_string(limits.queued_size), limits.connections);
  }

  engine::Engine engine(std::move(setup.config), setup.devices, setup.permits);
  RATEIO_TRY(engine.audit().open(records.folder()));
  engine.audit().record({.actor = "server",
                         .action = "start",
                         .details = engine::list_contents(engine.catalog()->config())});
  const auto accountant = RATEIO_TRY(engine::Accountant::open(engine, records.folder()));
  const auto rollouts = RATEIO_TRY(engine::Rollouts::open(engine, records.folder()));
  const engine::Tracer tracer(engine);
  const engine::StrainWatch strain_watch(engine, replica.pool);
  Reloader reloader(arguments, std::move(setup.known), engine, listeners, *accountant);
  std::optional<ConfigWatch> config_watch;
  if (replica.files)
    config_watch.emplace(arguments, *replica.files, replica.between_looks, reloader);
  api::admin::HttpHandler admin(engine, *rollouts, std::bind_front(&Reloader::ask, &reloader));
  api::dashboard::HttpHandler dashboard(engine, *accountant, *rollouts);
  api::kserve::Repository repository(engine, arguments,
                                     std::bind_front(&Reloader::ask_for, &reloader));
  api::HttpProtocols http(engine, admin, dashboard, repository);
  api::kserve::GrpcHandler grpc(engine, repository);
  api::MetricsHandler metrics(engine);

  std::atomic<bool> nothing_to_serve = false;
  engine.start([&](engine::Engine::Census census) {
    if (census.servable > 0 || census.models == 0) {
      log::info("ready: serving {} of {} model{}", census.servable, census.models,
                census.models == 1 ? "" : "s");
      reloader.allow();
      notify_supervisor("READY=1");
      return;
    }
    nothing_to_serve = true;
    kill(getpid(), SIGTERM);
  });
  std::optional<engine::CardWatch> card_watch(std::in_place, setup.devices, engine);
  listeners.serve({http, grpc, metrics}, engine.audit(), engine.metrics().registry());

  int signal = 0;
  while (sigwait(&signals, &signal) == 0 && signal == SIGHUP) reloader.ask("SIGHUP", {});
  notify_supervisor("STOPPING=1");
  allow_interruption();
  config_watch.reset();
  if (signal == SIGTERM && replica.drain_delay > Duration::zero() && !nothing_to_serve) {
    listeners.leave();
    log::info("serving for another {}, while clients move away", to_string(replica.drain_delay));
    std::this_thread::sleep_for(replica.drain_delay);
  }
  if (!nothing_to_serve)
    log::info("stopping once the requests in flight are answered; Ctrl-C stops at once");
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

int serve(const config::Arguments& arguments, const ServeArguments& own) {
  // Before set_up(), where the CUDA driver may start threads.
  const sigset_t signals = block_signals();
  choose_log_format(arguments, {});
  const Result<Replica> replica = read_replica(arguments, own);
  if (!replica) {
    log::error("{}", replica.error().message);
    return kBadUsage;
  }
  auto setup = set_up(arguments);
  if (!setup) return setup.error();
  raise_descriptor_limit();
  wire::silence_protobuf();
  const Result<> served = run_server(arguments, *replica, std::move(*setup), signals);
  if (served) return kDone;
  log::error("{}", served.error().message);
  return served.error().code == Code::kInvalid ? kBadUsage : kFailed;
}

}  // namespace rateio::cli
