// Starts other programs.
#pragma once

#include <sys/types.h>

#include <expected>
#include <string>
#include <vector>

namespace rateio::net {

struct Spawn {
  // Stands for /dev/null among the descriptors.
  static constexpr int kNothing = -1;

  // Looked for on PATH unless it has a slash.
  std::string program;
  // With the program's name first.
  std::vector<std::string> arguments;
  // "NAME=VALUE"
  std::vector<std::string> environment;
  // The child's descriptor N is the Nth of these.
  std::vector<int> descriptors;
  // A process group of its own keeps a terminal's signals away. A session of its own would also be
  // a scheduling group of its own, in which its idle threads would no longer make way.
  bool has_own_group = false;
};

// The child has none of the signals blocked or ignored that a server has. An error is an errno.
std::expected<pid_t, int> spawn(const Spawn& order);

}  // namespace rateio::net
