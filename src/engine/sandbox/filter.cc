// The system calls that a worker may make. All others fail with EPERM.
#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <sstream>

#include "engine/sandbox/channel.h"
#include "engine/sandbox/confinement.h"

namespace rateio::engine::sandbox {
namespace {

// They touch only the process itself and its descriptors, or paths that Landlock guards.
constexpr const char* kHarmless =
    "read write readv writev pread64 pwrite64 preadv pwritev lseek close dup dup2 dup3 "
    "fstat stat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink "
    "readlinkat getdents64 getcwd fsync fdatasync ftruncate fadvise64 readahead sync_file_range "
    "sendfile copy_file_range mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 "
    "poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 "
    "brk munmap mremap mprotect madvise mincore msync membarrier get_mempolicy "
    "futex set_robust_list rseq set_tid_address sched_yield exit exit_group restart_syscall "
    "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack nanosleep clock_nanosleep "
    "clock_gettime clock_getres gettimeofday time times getrusage getrandom uname sysinfo getcpu "
    "getpid getppid gettid getuid geteuid getgid getegid getpriority getrlimit arch_prctl "
    "sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_min "
    "sched_get_priority_max landlock_create_ruleset landlock_add_rule landlock_restrict_self";

// The CUDA driver listens on a local socket of its own as it starts.
constexpr const char* kForCards =
    "mmap memfd_create pipe pipe2 mlock munlock mbind set_mempolicy bind listen "
    "getsockname getsockopt setsockopt shutdown sendto sendmsg recvfrom recvmsg";

// The high byte of a request to NVIDIA's control and card files, and to its unified memory.
constexpr std::array<uint64_t, 2> kNvidiaRequests{uint64_t{'F'} << 8, 0};

// Most arguments are ints, of which the kernel ignores the upper half.
scmp_arg_cmp is(unsigned argument, uint64_t value, uint64_t mask = UINT32_MAX) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

class Filter {
 public:
  // `names` are separated by spaces.
  void add(uint32_t action, const char* names, std::initializer_list<scmp_arg_cmp> conditions) {
    std::istringstream list(names);
    for (std::string name; status_ == 0 && list >> name;) {
      status_ =
          seccomp_rule_add_array(context_.get(), action, seccomp_syscall_resolve_name(name.c_str()),
                                 conditions.size(), conditions.begin());
    }
  }

  void allow(const char* names, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    add(SCMP_ACT_ALLOW, names, conditions);
  }

  Result<Descriptor> load(bool brokered) {
    if (status_ == 0) status_ = seccomp_load(context_.get());
    if (status_ == 0) return Descriptor(brokered ? seccomp_notify_fd(context_.get()) : -1);
    return fail(Code::kUnavailable, "cannot apply a seccomp filter: {}", std::strerror(-status_));
  }

 private:
  std::unique_ptr<void, decltype(&seccomp_release)> context_{seccomp_init(SCMP_ACT_ERRNO(EPERM)),
                                                             seccomp_release};
  int status_ = 0;
};

void allow_files(Filter& filter, uint32_t asking) {
  for (const auto& [call, flags] : {std::pair("open", 1U), std::pair("openat", 2U)}) {
    // Never O_TRUNC without writing, which Landlock overlooks before its third version.
    filter.add(asking, call, {is(flags, O_RDONLY, O_ACCMODE | O_TRUNC)});
    filter.allow(call, {is(flags, O_WRONLY, O_ACCMODE)});
    filter.allow(call, {is(flags, O_RDWR, O_ACCMODE)});
  }
  // Not F_SETOWN or F_SETLEASE, which signal and stall other processes.
  for (const int command : {F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL}) {
    filter.allow("fcntl", {is(1, command)});
  }
  filter.allow("flock");
  // By descriptor only: Landlock does not guard a file's times.
  filter.allow("utimensat", {is(1, 0, UINT64_MAX)});
}

void allow_threads(Filter& filter) {
  filter.allow("clone", {is(0, CLONE_THREAD, CLONE_THREAD)});
  // Their flags are out of a filter's sight. This answer makes callers use the older calls.
  filter.add(SCMP_ACT_ERRNO(ENOSYS), "clone3 openat2", {});
  filter.allow("kill tgkill", {is(0, getpid())});
  filter.allow("sched_setaffinity prlimit64", {is(0, 0)});
  filter.allow("sched_setscheduler", {is(0, 0), is(1, SCHED_IDLE)});
  for (const int option : {PR_SET_NAME, PR_GET_NAME}) filter.allow("prctl", {is(0, option)});
}

void allow_private_memory(Filter& filter) {
  // Not shared anonymous memory, which can be held without counting as the process's.
  filter.allow("mmap", {is(3, MAP_PRIVATE, MAP_SHARED | MAP_PRIVATE)});
  filter.allow("mmap", {is(3, 0, MAP_ANONYMOUS)});
}

void allow_cards(Filter& filter, bool mps) {
  filter.allow(kForCards);
  for (const uint64_t kind : kNvidiaRequests) filter.allow("ioctl", {is(1, kind, 0xFF00)});
  // A datagram would need no connection to reach another process.
  for (const int type : {SOCK_STREAM, SOCK_SEQPACKET}) {
    filter.allow("socket socketpair", {is(0, AF_UNIX), is(1, type, 0xF)});
  }
  // The driver always tries the MPS daemon's socket, and this is what it gets where there is none.
  filter.add(mps ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(ENOENT), "connect", {});
}

}  // namespace

Result<Descriptor> install_filter(const Terms& terms, bool brokered) {
  const uint32_t asking = brokered ? SCMP_ACT_NOTIFY : SCMP_ACT_ALLOW;
  Filter filter;
  filter.allow(kHarmless);
  allow_files(filter, asking);
  allow_threads(filter);
  // Only the server can tell whose thread a number is.
  filter.add(asking, "setpriority", {is(0, PRIO_PROCESS)});
  if (terms.cards) {
    allow_cards(filter, terms.mps);
  } else {
    filter.allow("sendto sendmsg recvmsg", {is(0, kSocketDescriptor)});
    allow_private_memory(filter);
  }
  return filter.load(brokered);
}

Result<> install_interpreter_filter() {
  Filter filter;
  filter.allow(kHarmless);
  allow_files(filter, SCMP_ACT_ALLOW);
  allow_threads(filter);
  allow_private_memory(filter);
  // Another program would replace it and be just as confined, since it cannot fork.
  filter.allow("execve chdir fchdir umask pipe2 getsockname recvfrom");
  for (const int request : {FIOCLEX, FIONCLEX, FIONBIO}) filter.allow("ioctl", {is(1, request)});
  // asyncio wakes itself through a pair of sockets. A datagram could be sent elsewhere.
  filter.allow("socketpair", {is(0, AF_UNIX), is(1, SOCK_STREAM, 0xF)});
  filter.allow("sendto", {is(4, 0, UINT64_MAX)});
  RATEIO_TRY(filter.load(false));
  return {};
}

}  // namespace rateio::engine::sandbox
