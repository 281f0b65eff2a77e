#include "net/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/c_strings.h"

namespace rateio::net {

std::expected<pid_t, int> spawn(const Spawn& order) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = 0;
  // Copied above their targets first, so that none is overwritten before its turn.
  std::vector<int> copies;
  for (int target = 0; const int descriptor : order.descriptors) {
    if (descriptor == Spawn::kNothing) {
      posix_spawn_file_actions_addopen(&actions, target, "/dev/null", O_RDONLY, 0);
    } else if (const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, order.descriptors.size());
               copy >= 0) {
      posix_spawn_file_actions_adddup2(&actions, copies.emplace_back(copy), target);
    } else {
      error = errno;
    }
    ++target;
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  constexpr short kFlags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
  posix_spawnattr_setflags(&attributes,
                           order.has_own_group ? kFlags | POSIX_SPAWN_SETPGROUP : kFlags);
  // If this was inherited as ignored, the child's id could be reused before it is reaped.
  std::signal(SIGCHLD, SIG_DFL);
  pid_t id = 0;
  if (error == 0) {
    error =
        posix_spawnp(&id, order.program.c_str(), &actions, &attributes,
                     pointers_to(order.arguments).data(), pointers_to(order.environment).data());
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  for (const int copy : copies) close(copy);
  if (error != 0) return std::unexpected(error);
  return id;
}

}  // namespace rateio::net
