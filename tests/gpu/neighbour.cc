#include "neighbour.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "backend/memory.h"
#include "checks.h"

namespace rateio::gpu {
namespace {

constexpr int kLongestStartMs = 60'000;

// There is something to read, or the other end has gone.
bool has_news(int socket, int wait_ms) {
  pollfd watched{.fd = socket, .events = POLLIN};
  return poll(&watched, 1, wait_ms) > 0;
}

}  // namespace

// CUDA does not survive a fork, so it is this program started anew, with a socket for its input.
Neighbour::Neighbour(Bytes memory, const Work& work) {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, "a socket opens");
  socket_ = ends[0];
  std::vector<std::string> words{"/proc/self/exe",
                                 std::string(kFlag),
                                 std::to_string(memory.count),
                                 std::to_string(work.kernels),
                                 std::to_string(work.waves),
                                 std::to_string(work.block.count())};
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  const int error =
      posix_spawn(&process_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  require(error == 0, "a second process starts");

  if (char ready = 0; has_news(socket_, kLongestStartMs) && read(socket_, &ready, 1) == 1) return;
  kill(process_, SIGKILL);
  stop();
  throw std::runtime_error("a second process cannot use the card; is its compute mode exclusive?");
}

Neighbour::~Neighbour() { stop(); }

void Neighbour::stop() const {
  close(socket_);
  waitpid(process_, nullptr, 0);
}

bool Neighbour::is_alive() const { return !has_news(socket_, 0); }

void Neighbour::act(std::span<char*> arguments) {
  require(arguments.size() == 4, "a neighbour has four arguments");
  const size_t size = std::stoull(arguments[0]);
  const Work work{std::stoi(arguments[1]), std::stoi(arguments[2]),
                  std::chrono::microseconds(std::stoi(arguments[3]))};
  require(size == 0 || backend::card_memory(0).allocate(size) != nullptr, "it gets its memory");
  const std::shared_ptr<void> stream = open_plain_stream();
  launch(work, stream.get());
  require(write(STDIN_FILENO, "r", 1) == 1, "its parent is there");
  while (!has_news(STDIN_FILENO, work.kernels == 0 ? -1 : 0)) {
    launch(work, stream.get());
    wait_for(stream.get());
  }
}

}  // namespace rateio::gpu
