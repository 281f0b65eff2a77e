// Preloaded into a server, it tells whoever opens the pipe $RATEIO_HEAP_PIPE how many bytes of the
// heap are in use. Resident memory wavers by megabytes with what is free, and this does not.
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <tuple>

namespace {

void* answer(void* path) {
  while (true) {
    const int pipe = open(static_cast<const char*>(path), O_WRONLY | O_CLOEXEC);
    if (pipe < 0) return nullptr;
    // The toolchain's glibc has no mallinfo2. These figures hold up to 2 GiB.
    const struct mallinfo heap = mallinfo();
    const int64_t used = int64_t{heap.uordblks} + heap.hblkhd;
    std::ignore = write(pipe, &used, sizeof used);
    close(pipe);
  }
}

// Its thread takes no signal, since the server waits for those on a thread of its own.
[[gnu::constructor]] void start() {
  char* path = std::getenv("RATEIO_HEAP_PIPE");
  if (path == nullptr) return;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (pthread_t thread{}; pthread_create(&thread, nullptr, answer, path) == 0)
    pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace
