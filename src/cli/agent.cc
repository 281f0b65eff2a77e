#include "kube/agent/agent.h"

#include "base/log.h"
#include "base/text.h"
#include "cli/daemon.h"
#include "cli/flag_value.h"
#include "cli/kube_flags.h"
#include "kube/agent/mirror.h"

namespace rateio::cli {
namespace {

// The runtime and the driver's programs are handed these paths, and have other working folders.
Result<> read_folder(std::string_view flag, const std::string& text,
                     std::filesystem::path& folder) {
  if (!text.starts_with('/')) {
    return fail(Code::kInvalid, "{} is {}, and must be an absolute path", flag, quote(text));
  }
  folder = std::filesystem::path(text).lexically_normal();
  return {};
}

Result<> read_agent_folders(const Given& given, kube::agent::Options& options) {
  for (const auto& [flag, folder] : {std::pair{"--host-root", &options.host.root},
                                     {"--proc", &options.host.proc},
                                     {"--kubelet-dir", &options.plugin.kubelet},
                                     {"--run-dir", &options.plugin.run},
                                     {"--cdi-dir", &options.plugin.cdi},
                                     {"--toolkit-cdi-dir", &options.plugin.toolkit_specs}}) {
    if (const auto text = given.one(flag)) RATEIO_TRY(read_folder(flag, *text, *folder));
  }
  if (given.has("--driver-root")) options.host.driver_roots.clear();
  for (const std::string& text : given.all("--driver-root")) {
    RATEIO_TRY(read_folder("--driver-root", text, options.host.driver_roots.emplace_back()));
  }
  return {};
}

Result<kube::agent::Options> read_agent_options(const Given& given) {
  kube::agent::Options options{.node = *given.one("--node")};
  if (!kube::agent::is_object_name(options.node)) {
    return fail(Code::kInvalid, "--node is {}, which no node can be called", quote(options.node));
  }
  RATEIO_TRY(read_agent_folders(given, options));
  const auto duration = [](const config::Setting& setting) { return setting.duration(); };
  options.interval =
      RATEIO_TRY(read_flag<Duration>(given, "--interval", duration)).value_or(options.interval);
  if (options.interval < std::chrono::milliseconds(50) ||
      options.interval > std::chrono::minutes(1)) {
    return fail(Code::kInvalid, "--interval is {}, and must be from 50ms to 1m",
                to_string(options.interval));
  }
  if (const auto grace = given.one("--eviction-grace")) {
    options.eviction_grace = std::nullopt;
    if (!equal_ignoring_case(*grace, "off")) {
      options.eviction_grace = RATEIO_TRY(read_flag<Duration>(given, "--eviction-grace", duration));
    }
  }
  for (const std::string& text : given.all("--ignore-xid")) {
    options.ignored_xids.insert(RATEIO_TRY(config::read_flag_value(
        "--ignore-xid", text, [](const config::Setting& xid) { return xid.integer(1, 9999); })));
  }
  return options;
}

Result<> serve_node(const Given& given, const sigset_t& signals) {
  const kube::agent::Options options = RATEIO_TRY(read_agent_options(given));
  const net::Address address = RATEIO_TRY(read_address(given, "--metrics", {.port = 8403}));
  kube::ClientOptions access = client_options(given, "agent");
  // Every node has one. A burst is a full node's containers starting at once.
  access.calls_per_second = 20;
  const auto client = RATEIO_TRY(kube::Client::open(access));
  net::Listener listener = RATEIO_TRY(net::Listener::open(address));
  log::info("metrics on {}", to_string(listener.address()));
  const std::jthread agent([&](const std::stop_token& stop) {
    kube::agent::run(options, *client, std::move(listener), stop);
  });
  for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGHUP;) {
    log::warning("the agent has no config to read again");
  }
  log::info("stopping; pods keep their cards, MIG instances and MPS daemons");
  return {};
}

int run_agent(const Given& given) {
  log::use_json(given.one("--log-format") == "json");
  const Result<> ran = serve_node(given, block_signals());
  if (ran) return kDone;
  log::error("{}", ran.error().message);
  return ran.error().code == Code::kInvalid ? kBadUsage : kFailed;
}

}  // namespace

Command agent_command() {
  return {
      .name = "agent",
      .summary = "Report a Kubernetes node's cards, and give each container its own",
      .options = with_kube_options({
          {.name = "--node",
           .value = "NAME",
           .help = "The node that it is on",
           .is_required = true},
          {"--metrics", "ADDRESS", "For /metrics, /healthz and /readyz; default 127.0.0.1:8403"},
          {"--interval", "TIME", "Between readings of the cards; default 5s"},
          {"--eviction-grace", "TIME", "For a pod that outgrows its memory, or off; default 1m"},
          {"--ignore-xid", "N", "An Xid that leaves a card healthy; may be repeated", {}, true},
          {"--host-root", "DIR", "In a container, where the node's root is mounted"},
          {"--driver-root",
           "DIR",
           "On the node; may be repeated; default the usual ones",
           {},
           true},
          {"--proc", "DIR", "With the node's processes; default /proc"},
          {"--kubelet-dir", "DIR", "Default /var/lib/kubelet"},
          {"--run-dir", "DIR", "For what lasts until a reboot; default /run/rateio"},
          {"--cdi-dir", "DIR", "Where the runtime reads CDI specs; without one, CDI is not used"},
          {"--toolkit-cdi-dir", "DIR", "With NVIDIA's own CDI spec; default /etc/cdi"},
          {"--log-format", "FORMAT", "How to write the log", {"text", "json"}},
      }),
      .footer = "The Helm chart in deploy/helm/rateio runs it on each node; see docs/agent.md.",
      .run = run_agent};
}

}  // namespace rateio::cli
