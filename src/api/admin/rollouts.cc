#include "api/admin/rollouts.h"

#include "api/status.h"
#include "wire/json.h"

namespace rateio::api::admin {
namespace {

using wire::Json;
using Command = engine::Rollouts::Command;

Json seconds(std::optional<Duration> time) { return time ? Json{to_seconds(*time)} : Json{}; }

Json encode(const engine::RolloutStatus::Version& version) {
  return {Json::Object{{"version", Json{version.version}},
                       {"requests", Json{static_cast<int64_t>(version.requests)}},
                       {"errors", Json{static_cast<int64_t>(version.errors)}},
                       {"p50_seconds", seconds(version.p50)},
                       {"p95_seconds", seconds(version.p95)}}};
}

Json encode(const engine::RolloutStatus& status) {
  return {Json::Object{{"model", Json{status.model}},
                       {"state", Json{status.state}},
                       {"step", Json{int64_t{status.step}}},
                       {"steps", Json{int64_t{status.steps}}},
                       {"traffic", Json{status.part}},
                       {"stable", encode(status.stable)},
                       {"canary", encode(status.canary)},
                       {"reason", Json{status.reason}}}};
}

std::optional<Command> command_of(std::string_view word) {
  if (word == "promote") return Command::kPromote;
  if (word == "rollback") return Command::kRollBack;
  return word == "restart" ? std::optional(Command::kRestart) : std::nullopt;
}

}  // namespace

void serve_rollouts(engine::Rollouts& rollouts, const std::string& actor,
                    const net::HttpRequest& request,
                    const std::shared_ptr<net::HttpExchange>& exchange) {
  const std::vector<std::string> path = request.path();
  const std::optional<Command> command = path.size() == 4 ? command_of(path[3]) : std::nullopt;
  if (command && request.method == "POST") {
    rollouts.command(path[2], *command, actor, [exchange](Result<engine::RolloutStatus> outcome) {
      exchange->respond_later([outcome = std::move(outcome)] {
        return outcome ? json_response(wire::to_string(encode(*outcome)))
                       : error_response(outcome.error());
      });
    });
  } else if (command) {
    exchange->respond(refuse_method("POST", "this route takes POST"));
  } else if (path.size() != 2) {
    exchange->respond(error_response(
        404, "under /admin/rollouts there are MODEL/promote, MODEL/rollback and MODEL/restart"));
  } else if (request.method != "GET" && request.method != "HEAD") {
    exchange->respond(refuse_method("GET, HEAD", "this route takes GET, HEAD"));
  } else {
    Json::Array all;
    for (const engine::RolloutStatus& status : rollouts.list()) all.push_back(encode(status));
    exchange->respond(json_response(wire::to_string(Json{std::move(all)})));
  }
}

}  // namespace rateio::api::admin
