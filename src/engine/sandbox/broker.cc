#include "engine/sandbox/broker.h"

#include <fcntl.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <string>

namespace rateio::engine::sandbox {
namespace {

// From linux/seccomp.h, where the sysroot is too old to have them.
struct AddDescriptor {
  uint64_t question = 0;
  uint32_t flags = 0;
  uint32_t source = 0;
  uint32_t target = 0;
  uint32_t target_flags = 0;
};
constexpr unsigned long kReceive = _IOWR('!', 0, seccomp_notif);
constexpr unsigned long kSend = _IOWR('!', 1, seccomp_notif_resp);
constexpr unsigned long kAddDescriptor = _IOW('!', 3, AddDescriptor);
constexpr uint32_t kContinue = 1;

// Opening this gets an error that no file system gives.
constexpr const char* kGreeting = "/rateio/broker";
constexpr int kGreetingsAnswer = ENOMSG;

std::string read_path(pid_t worker, uint64_t address) {
  std::array<char, PATH_MAX> text;
  const iovec ours{text.data(), text.size()};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process
  const iovec theirs{reinterpret_cast<void*>(address), text.size()};
  // It stops short at the end of the worker's memory.
  const ssize_t size = process_vm_readv(worker, &ours, 1, &theirs, 1, 0);
  return size > 0 ? std::string(text.data(), strnlen(text.data(), size)) : "";
}

// The path only picks among files that the server holds open, so it does not matter if the worker
// changes it meanwhile.
Descriptor open_granted(std::string path, pid_t worker, std::span<const int> granted) {
  constexpr std::string_view kSelf = "/proc/self/";
  if (path.starts_with(kSelf)) {
    path.replace(0, kSelf.size(), "/proc/" + std::to_string(worker) + "/");
  }
  struct stat wanted{};
  if (granted.empty() || !path.starts_with('/') || stat(path.c_str(), &wanted) != 0) return {};
  for (const int file : granted) {
    if (struct stat held{};
        fstat(file, &held) == 0 && held.st_dev == wanted.st_dev && held.st_ino == wanted.st_ino) {
      // Opened anew, so that it has a position of its own.
      const std::string own = "/proc/self/fd/" + std::to_string(file);
      return Descriptor(open(own.c_str(), O_RDONLY | O_CLOEXEC));
    }
  }
  return {};
}

seccomp_notif_resp decide(int listener, const seccomp_notif& question, pid_t worker,
                          std::span<const int> granted) {
  const seccomp_notif_resp go_on{.id = question.id, .flags = kContinue};
  const auto refuse = [&](int error) {
    return seccomp_notif_resp{.id = question.id, .error = -error};
  };
  const auto& arguments = question.data.args;
  if (question.data.nr == SYS_setpriority) {
    const auto thread = static_cast<pid_t>(arguments[1]);
    return thread == 0 || syscall(SYS_tgkill, worker, thread, 0) == 0 ? go_on : refuse(EPERM);
  }
  const std::string path = read_path(worker, arguments[question.data.nr == SYS_open ? 0 : 1]);
  if (path == kGreeting) return refuse(kGreetingsAnswer);
  const Descriptor file = open_granted(path, worker, granted);
  if (!file) return go_on;
  const AddDescriptor addition{.question = question.id,
                               .source = static_cast<uint32_t>(file.get()),
                               .target_flags = O_CLOEXEC};
  const int number = ioctl(listener, kAddDescriptor, &addition);
  return number < 0 ? refuse(errno) : seccomp_notif_resp{.id = question.id, .val = number};
}

}  // namespace

void answer_question(int listener, pid_t worker, std::span<const int> granted) {
  seccomp_notif question{};
  if (ioctl(listener, kReceive, &question) != 0) return;
  seccomp_notif_resp answer = decide(listener, question, worker, granted);
  ioctl(listener, kSend, &answer);
}

bool broker_answers() {
  const Descriptor file(open(kGreeting, O_RDONLY | O_CLOEXEC));
  return !file && errno == kGreetingsAnswer;
}

}  // namespace rateio::engine::sandbox
