#include <unistd.h>

#include "base/log.h"
#include "cli/daemon.h"
#include "cli/flag_value.h"
#include "cli/kube_flags.h"
#include "kube/objects/names.h"
#include "kube/scheduler/handlers.h"
#include "kube/webhook/webhook.h"

namespace rateio::cli {
namespace {

constexpr uint32_t kHighestRate = 100'000;

struct SchedulerSetup {
  kube::ReplicaOptions replica;
  std::optional<kube::WebhookOptions> webhook;
  net::Address extender;
  net::Address metrics;
  // For placing, binding, reporting, the Lease and the webhook.
  std::array<std::unique_ptr<kube::Client>, 5> clients;
};

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Result<SchedulerSetup> set_up_scheduler(const Given& given) {
  SchedulerSetup setup;
  setup.replica.rules = RATEIO_TRY(read_rules(given)).value_or(kube::Rules());
  setup.extender = RATEIO_TRY(read_address(given, "--extender", {.port = 8480}));
  setup.metrics = RATEIO_TRY(read_address(given, "--metrics", {.port = 8402}));
  if (!net::is_loopback(setup.extender)) {
    return fail(Code::kInvalid,
                "--extender must be a loopback address, since it asks for no credentials");
  }
  for (const std::string_view flag : {"--webhook", "--secret", "--webhook-configuration"}) {
    if (given.has(flag) && !given.has("--service"))
      return fail(Code::kInvalid, "{} needs --service", flag);
  }
  kube::ClientOptions options = client_options(given, "scheduler");
  options.calls_per_second =
      RATEIO_TRY(read_count(given, "--api-qps", 1, kHighestRate)).value_or(50);
  options.burst = RATEIO_TRY(read_count(given, "--api-burst", 1, kHighestRate)).value_or(100);
  for (auto& client : setup.clients) client = RATEIO_TRY(kube::Client::open(options));
  setup.replica.space = given.one("--namespace").value_or(setup.clients[0]->own_namespace());
  setup.replica.lease = given.one("--lease").value_or(std::string(kube::kSchedulerName));
  setup.replica.identity = given.one("--identity").value_or(host_name());
  if (const std::optional<std::string> service = given.one("--service")) {
    setup.webhook = {RATEIO_TRY(read_address(given, "--webhook", {.port = 8443})),
                     setup.replica.space,
                     *service,
                     given.one("--secret").value_or(*service),
                     given.one("--webhook-configuration").value_or(*service),
                     setup.replica.rules};
  }
  return setup;
}

Result<> run_replica(const SchedulerSetup& setup, const sigset_t& signals) {
  net::Listener extender_port = RATEIO_TRY(net::Listener::open(setup.extender));
  net::Listener metrics_port = RATEIO_TRY(net::Listener::open(setup.metrics));
  log::info("listening: extender={} metrics={}", to_string(extender_port.address()),
            to_string(metrics_port.address()));
  const auto& [placing, binding, reporting, leasing, admitting] = setup.clients;
  std::unique_ptr<kube::Webhook> webhook;
  if (setup.webhook) webhook = RATEIO_TRY(kube::Webhook::start(*admitting, *setup.webhook));

  kube::Replica replica(setup.replica, {*placing, *binding, *reporting}, *leasing);
  kube::ExtenderHandler extender(replica);
  kube::ProbeHandler probes(replica, [&] { return !webhook || webhook->is_ready(); });
  // Each pod that is being bound holds a connection, and a filter names every node.
  const net::HttpServer extender_server(std::move(extender_port), extender,
                                        {.max_body = mebibytes(32), .max_connections = 50'000});
  const net::HttpServer metrics_server(std::move(metrics_port), probes, {});
  for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGHUP;) {
    log::warning("the scheduler reads its config only as it starts");
  }
  log::info("stopping");
  replica.resign();
  return {};
}

int run_scheduler(const Given& given) {
  log::use_json(given.one("--log-format") == "json");
  const sigset_t signals = block_signals();
  raise_descriptor_limit();
  const Result<SchedulerSetup> setup = set_up_scheduler(given);
  const Result<> ran =
      setup.and_then([&](const auto& ready) { return run_replica(ready, signals); });
  if (ran) return kDone;
  log::error("{}", ran.error().message);
  return setup ? kFailed : kBadUsage;
}

}  // namespace

Command scheduler_command() {
  return {
      .name = "scheduler",
      .summary = "Share a Kubernetes cluster's cards: queues, the extender and the webhook",
      .options = with_kube_options({
          {"-c,--config", "FILE", "Isolation by class, min_run, patience and more, in YAML"},
          {"--namespace", "NAME", "Of its Lease, Service and Secret; default its own"},
          {"--lease", "NAME", "The Lease of the kube-scheduler beside it; default rateio"},
          {"--identity", "HOST", "That kube-scheduler's host name; default this one's"},
          {"--extender", "ADDRESS", "For that kube-scheduler; default 127.0.0.1:8480"},
          {"--metrics", "ADDRESS", "For /metrics, /healthz and /readyz; default 127.0.0.1:8402"},
          {"--service", "NAME", "The webhook's Service; without one, no webhook is served"},
          {"--webhook", "ADDRESS", "Default 127.0.0.1:8443"},
          {"--secret", "NAME", "Keeps the webhook's certificate; default the Service's name"},
          {"--webhook-configuration", "NAME", "Gets the caBundle; default the Service's name"},
          {"--api-qps", "N", "Calls a second, for each of gates, bindings and events; default 50"},
          {"--api-burst", "N", "Default 100"},
          {"--log-format", "FORMAT", "How to write the log", {"text", "json"}},
      }),
      .footer = "The Helm chart in deploy/helm/rateio runs it; see docs/kubernetes.md.",
      .run = run_scheduler};
}

}  // namespace rateio::cli
