#include "base/log.h"
#include "base/text.h"
#include "cli/kube_flags.h"
#include "cli/output.h"
#include "kube/status/report.h"

namespace rateio::cli {
namespace {

Result<std::optional<kube::PodName>> read_pod_name(const Given& given, const kube::Client& client) {
  const std::optional<std::string> text = given.one("POD");
  if (!text && given.has("--namespace")) return fail(Code::kInvalid, "--namespace needs a POD");
  if (!text) return std::nullopt;
  kube::PodName pod{given.one("--namespace").value_or(client.own_namespace()), *text};
  if (const size_t slash = text->find('/'); slash != std::string::npos) {
    // As kubectl prints it.
    if (!text->starts_with("pod/")) pod.space = text->substr(0, slash);
    pod.name = text->substr(slash + 1);
  }
  if (pod.space.empty() || pod.name.empty() || pod.name.starts_with('.') ||
      pod.name.contains('/')) {
    return fail(Code::kInvalid, "{} is neither NAME nor NAMESPACE/NAME", quote(*text));
  }
  return pod;
}

Result<int> report_status(const Given& given) {
  const std::optional<kube::Rules> rules = RATEIO_TRY(read_rules(given));
  const auto client = RATEIO_TRY(kube::Client::open(client_options(given, "status")));
  Result<kube::status::Snapshot> snapshot =
      kube::status::take_snapshot(*client, rules, RATEIO_TRY(read_pod_name(given, *client)));
  if (!snapshot) {
    log::error("{}", snapshot.error().message);
    return kFailed;
  }
  for (const std::string& warning : snapshot->warnings) log::warning("{}", warning);
  const kube::status::Overview overview = make_overview(std::move(*snapshot));
  const bool is_json = given.one("--format") == "json";
  return print_report(is_json ? to_json(overview) : to_text(overview, given.has("--nodes")))
             ? kDone
             : kFailed;
}

int run_status(const Given& given) {
  const Result<int> status = report_status(given);
  if (!status) log::error("{}", status.error().message);
  return status.value_or(kBadUsage);
}

}  // namespace

Command status_command() {
  return {.name = "status",
          .summary = "Show a cluster's cards, tenants and queues, or why one pod waits",
          .options = with_kube_options({
              {"POD", "POD", "NAME or NAMESPACE/NAME"},
              {"-n,--namespace", "NAME", "The pod's; default the context's"},
              {"--nodes", "", "List every card with its pods, however many there are"},
              {"-c,--config", "FILE", "The scheduler's; default the one in the cluster"},
              {"--format", "FORMAT", "How to print the report", {"table", "json"}},
          }),
          .footer = "It needs the right to list nodes, tenants and all pods.",
          .run = run_status};
}

}  // namespace rateio::cli
