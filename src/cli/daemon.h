// How a command that keeps running prepares its process.
#pragma once

#include <sys/resource.h>

#include <csignal>

namespace rateio::cli {

// Blocks SIGTERM, SIGINT and SIGHUP, so that only sigwait() sees them, and ignores SIGPIPE. Call it
// before any thread starts, since threads inherit the mask.
inline sigset_t block_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  return signals;
}

// The usual soft limit of 1,024 descriptors is far below the limit on connections.
inline void raise_descriptor_limit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

}  // namespace rateio::cli
