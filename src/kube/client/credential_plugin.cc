#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "base/clock.h"
#include "base/text.h"
#include "kube/client/credentials.h"
#include "kube/objects/field.h"
#include "net/client_socket.h"
#include "net/spawn.h"

namespace rateio::kube {
namespace {

constexpr Bytes kLargestPluginOutput = mebibytes(1);

std::vector<std::string> plugin_environment(const CredentialPlugin& plugin, bool has_terminal) {
  Json spec = object({{"interactive", has_terminal}});
  if (!plugin.cluster.is_null()) member(spec, "cluster") = plugin.cluster;
  const Json request =
      object({{"kind", "ExecCredential"}, {"apiVersion", plugin.api_version}, {"spec", spec}});
  TextMap by_name;
  const auto set = [&](const std::string& line) { by_name[line.substr(0, line.find('='))] = line; };
  for (char** line = environ; *line != nullptr; ++line) set(*line);
  std::ranges::for_each(plugin.variables, set);
  set("KUBERNETES_EXEC_INFO=" + wire::to_string(request));
  return std::ranges::to<std::vector>(std::views::values(by_name));
}

Result<pid_t> start_plugin(const CredentialPlugin& plugin, bool has_terminal, int output) {
  const auto id =
      net::spawn({.program = plugin.command[0],
                  .arguments = plugin.command,
                  .environment = plugin_environment(plugin, has_terminal),
                  .descriptors = {has_terminal ? STDIN_FILENO : net::Spawn::kNothing, output}});
  if (id) return *id;
  const int error = id.error();
  std::string hint(error == ENOENT ? trim(plugin.install_hint) : "");
  std::ranges::replace(hint, '\n', ' ');
  return fail(Code::kInvalid, "could not be started: {}{}{}", std::strerror(error),
              hint.empty() ? "" : ". ", printable(hint));
}

// Returns whether anything came.
bool read_within(int pipe, int milliseconds, std::string& text) {
  pollfd wanted{pipe, POLLIN, 0};
  if (poll(&wanted, 1, milliseconds) <= 0) return false;
  std::array<char, 16384> buffer{};
  const ssize_t size = read(pipe, buffer.data(), buffer.size());
  if (size > 0) text.append(buffer.data(), size);
  return size > 0;
}

// It is the plugin's end that counts and not the pipe's, which a daemon of its own may hold open.
Result<std::string> await_plugin(pid_t id, int pipe, Duration patience,
                                 const std::stop_token& stop) {
  const auto give_up = [&](std::unexpected<Error> why) {
    kill(id, SIGKILL);
    waitpid(id, nullptr, 0);
    return why;
  };
  const Time deadline = now() + patience;
  std::string output;
  int status = 0;
  while (waitpid(id, &status, WNOHANG) == 0) {
    read_within(pipe, 10, output);
    if (stop.stop_requested()) return give_up(fail(Code::kCancelled, "was cancelled"));
    if (now() > deadline) {
      return give_up(fail(Code::kTimeout, "did not end within {}", to_string(patience)));
    }
    if (output.size() > kLargestPluginOutput.count) {
      return give_up(fail(Code::kTooLarge, "printed more than the limit of {}",
                          to_string(kLargestPluginOutput)));
    }
  }
  while (output.size() <= kLargestPluginOutput.count && read_within(pipe, 0, output)) {
  }
  if (WIFSIGNALED(status)) return fail(Code::kInvalid, "was ended by signal {}", WTERMSIG(status));
  if (status != 0) return fail(Code::kInvalid, "ended with status {}", WEXITSTATUS(status));
  return output;
}

Result<IssuedCredential> ask_plugin(const CredentialPlugin& plugin, const std::stop_token& stop) {
  using Terminal = CredentialPlugin::Terminal;
  const bool has_terminal = plugin.terminal != Terminal::kNever && isatty(STDIN_FILENO) == 1;
  if (plugin.terminal == Terminal::kAlways && !has_terminal) {
    return fail(Code::kInvalid, "needs a terminal, and standard input is not one");
  }
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    return fail(Code::kUnavailable, "could not be started: {}", std::strerror(errno));
  }
  const net::Descriptor reader(ends[0]);
  const net::Descriptor writer(ends[1]);
  const pid_t id = RATEIO_TRY(start_plugin(plugin, has_terminal, writer.number()));
  const std::chrono::minutes patience(has_terminal ? 10 : 2);
  return read_plugin_output(RATEIO_TRY(await_plugin(id, reader.number(), patience, stop)),
                            plugin.api_version);
}

}  // namespace

Result<IssuedCredential> read_plugin_output(std::string_view output, std::string_view api_version) {
  const Json json = wire::parse_json(output).value_or(Json());
  const Field root(json);
  if (root["kind"].text() != "ExecCredential" || root["apiVersion"].text() != api_version) {
    return fail(Code::kInvalid, "did not print an ExecCredential of {} as JSON", api_version);
  }
  const Field status = root["status"];
  IssuedCredential issued{{status["token"].string(), status["clientCertificateData"].string(),
                           status["clientKeyData"].string()}};
  if (issued.credential == Credential()) {
    return fail(Code::kInvalid, "printed neither a token nor a certificate");
  }
  if (const std::optional<Duration> end = status["expirationTimestamp"].timestamp()) {
    issued.lifetime = *end - std::chrono::system_clock::now().time_since_epoch();
  }
  return issued;
}

Result<IssuedCredential> run_plugin(const CredentialPlugin& plugin, const std::stop_token& stop) {
  Result<IssuedCredential> issued = ask_plugin(plugin, stop);
  if (issued) return issued;
  return fail(issued.error().code, "the credential plugin {} {}", quote(plugin.command[0]),
              issued.error().message);
}

}  // namespace rateio::kube
