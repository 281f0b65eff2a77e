// A stand-in for nvidia-cuda-mps-control. With -d it leaves a daemon on the socket "control" in
// CUDA_MPS_PIPE_DIRECTORY, with its pid in nvidia-cuda-mps-control.pid there. Otherwise it sends
// that daemon its standard input, and prints the answer. The daemon writes how it was started, and
// each command, to control.log in CUDA_MPS_LOG_DIRECTORY, and ends when its socket is removed.
//
// Files beside the path by which it was started change what it does:
//   mps-broken        no daemon starts
//   mps-single-user   it does not know -M, as in an older driver
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <string>

namespace {

namespace fs = std::filesystem;

// Relative, since a test's folder may have a longer name than a socket can.
constexpr sockaddr_un kSocket{AF_UNIX, "control"};
constexpr const char* kPidFile = "nvidia-cuda-mps-control.pid";

const sockaddr* address() { return reinterpret_cast<const sockaddr*>(&kSocket); }

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int refuse(const char* why) {
  std::cerr << why << '\n';
  return 1;
}

int connect_to_daemon() {
  const int peer = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  return connect(peer, address(), sizeof kSocket) == 0 ? peer : -1;
}

void say(int peer, const std::string& text) { send(peer, text.data(), text.size(), MSG_NOSIGNAL); }

std::string hear(int peer) {
  std::array<char, 1024> text{};
  recv(peer, text.data(), text.size() - 1, 0);
  return text.data();
}

std::string answer(const std::string& command) {
  if (command == "get_default_active_thread_percentage") return "100.0\n";
  if (command == "get_server_list") return std::to_string(getpid()) + "\n";
  if (command.starts_with("terminate_client " + std::to_string(getpid()) + " ")) return "0\n";
  return command == "quit" ? "" : "Invalid command\n";
}

void serve(int listener, bool is_multi_user) {
  std::ofstream log(variable("CUDA_MPS_LOG_DIRECTORY") + "/control.log", std::ios::app);
  log << std::unitbuf << "started on " << variable("CUDA_VISIBLE_DEVICES")
      << (is_multi_user ? " for all users\n" : " for one user\n");
  for (std::string command; command != "quit" && fs::exists(kSocket.sun_path);) {
    if (pollfd ready{listener, POLLIN, 0}; poll(&ready, 1, 500) <= 0) continue;
    const int peer = accept(listener, nullptr, nullptr);
    command = hear(peer);
    if (!command.starts_with("get_")) log << command << '\n';
    if (command == "quit") {
      unlink(kSocket.sun_path);
      unlink(kPidFile);
    }
    say(peer, answer(command));
    close(peer);
  }
}

int start(bool is_multi_user) {
  if (connect_to_daemon() >= 0) return refuse("An instance of this daemon is already running");
  unlink(kSocket.sun_path);
  const int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  if (bind(listener, address(), sizeof kSocket) != 0 || listen(listener, 64) != 0) {
    return refuse("Cannot create the control socket");
  }
  if (const pid_t daemon = fork(); daemon != 0) {
    std::ofstream(kPidFile) << daemon << '\n';
    return 0;
  }
  // It keeps its standard output open, which a caller must not wait on.
  setsid();
  serve(listener, is_multi_user);
  return 0;
}

}  // namespace

int main(int count, char** values) {
  const fs::path folder = fs::absolute(values[0]).parent_path();
  const std::set<std::string> flags(values + 1, values + count);
  if (chdir(variable("CUDA_MPS_PIPE_DIRECTORY").c_str()) != 0) return refuse("No pipe directory");
  if (flags.contains("-M") && fs::exists(folder / "mps-single-user")) return refuse("Usage: [-d]");
  if (flags.contains("-d")) {
    return fs::exists(folder / "mps-broken") ? refuse("Cannot start") : start(flags.contains("-M"));
  }
  for (std::string command; std::getline(std::cin, command);) {
    const int peer = connect_to_daemon();
    if (peer < 0) return refuse("Cannot find MPS control daemon process");
    say(peer, command);
    std::cout << hear(peer);
    close(peer);
  }
  return 0;
}
