// Each attempt is made by a child that confines itself as a worker does, with this process as its
// server. It aims only at what the test has made.
#include "engine/sandbox/confinement.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "config/scratch_folder.h"
#include "engine/sandbox/broker.h"
#include "engine/sandbox/channel.h"

namespace rateio::engine::sandbox::confinement_test {
namespace {

namespace fs = std::filesystem;

// Returns a negative number, with errno set, if it was refused.
using Attempt = std::function<long()>;

constexpr int kNotConfined = 255;

Attempt opening(fs::path path, int flags = O_RDONLY) {
  return [path = std::move(path), flags] { return open(path.c_str(), flags, 0600); };
}

class Confined : public config::ScratchFolder {
 protected:
  void SetUp() override {
    ScratchFolder::SetUp();
    terms = {.cache = {folder / "cache"}, .memory = mebibytes(1024), .threads = 4};
    fs::create_directory(terms.cache.folder);
    if (landlock_version() == 0) GTEST_SKIP() << "this kernel has no Landlock";
  }

  // 0 if the attempt succeeds.
  int error_of(const Attempt& attempt) const {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
    const pid_t child = fork();
    if (child == 0) {
      dup2(ends[1], kSocketDescriptor);
      Channel channel(Descriptor(kSocketDescriptor), {});
      const auto given =
          confine(terms, [&](int listener) { return channel.send_with({}, listener); });
      if (!given || !gaps_in(*given).empty()) _exit(kNotConfined);
      _exit(attempt() < 0 ? errno : 0);
    }
    close(ends[1]);
    Channel channel{Descriptor(ends[0]), {}};
    Descriptor listener;
    for (bool alive = true; alive;) {
      std::array<pollfd, 2> watched{{{channel.socket(), POLLIN}, {listener.get(), POLLIN}}};
      poll(watched.data(), watched.size(), -1);
      if ((watched[1].revents & POLLIN) != 0) answer_question(listener.get(), child, granted);
      if (watched[0].revents != 0) alive = channel.receive(&listener);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  Terms terms;
  std::vector<int> granted;
  const pid_t server = getpid();
};

TEST_F(Confined, ReadsWhatItIsGrantedAndNothingBesideIt) {
  const fs::path own = write("own.onnx", "weights");
  const Descriptor held(open(own.c_str(), O_PATH));
  EXPECT_EQ(error_of(opening(own)), EACCES);
  granted = {held.get()};
  const auto read_twice = [&] {
    std::string first;
    std::string second;
    std::ifstream(own) >> first;
    std::ifstream(own) >> second;
    errno = EIO;
    return first == "weights" && second == first ? 0 : -1;
  };
  for (const bool cards : {false, true}) {
    terms.cards = cards;
    EXPECT_EQ(error_of(read_twice), 0);
    EXPECT_EQ(error_of(opening(write("other.onnx"))), EACCES);
    EXPECT_EQ(error_of(opening(folder, O_RDONLY | O_DIRECTORY)), EACCES);
    EXPECT_EQ(error_of(opening(terms.cache.folder / "../other.onnx")), EACCES);
  }
}

TEST_F(Confined, ReadsSharedLibrariesOnlyIfItMayLoadALanguageModel) {
  Dl_info found{};
  ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, "seccomp_init"), &found), 0);
  const fs::path library = found.dli_fname;
  EXPECT_EQ(error_of(opening(library)), EACCES);
  terms.language_budget = mebibytes(1);
  EXPECT_EQ(error_of(opening(library)), 0);
  EXPECT_EQ(error_of(opening(library.parent_path() / "pkgconfig/libseccomp.pc")), EACCES);
}

TEST_F(Confined, ChangesNothingOutsideItsCache) {
  const fs::path own = write("own.onnx", "weights");
  const Descriptor held(open(own.c_str(), O_PATH));
  granted = {held.get()};
  const fs::path cached = terms.cache.folder / "graph";
  EXPECT_EQ(error_of(opening(cached, O_WRONLY | O_CREAT | O_TRUNC)), 0);
  EXPECT_EQ(error_of(opening(folder / "new", O_WRONLY | O_CREAT)), EACCES);
  EXPECT_EQ(error_of(opening(own, O_RDWR)), EACCES);
  EXPECT_EQ(error_of(opening(own, O_RDONLY | O_TRUNC)), EPERM);
  EXPECT_EQ(error_of([&] { return unlink(own.c_str()); }), EACCES);
  EXPECT_EQ(error_of([&] { return rename(own.c_str(), cached.c_str()); }), EACCES);
  EXPECT_EQ(error_of([&] { return chmod(own.c_str(), 0); }), EPERM);
  EXPECT_EQ(error_of([&] { return utimensat(AT_FDCWD, own.c_str(), nullptr, 0); }), EPERM);
  // The server reads the cache, and would follow it.
  EXPECT_EQ(error_of([&] { return symlink(own.c_str(), (terms.cache.folder / "l").c_str()); }),
            EPERM);
  EXPECT_EQ(fs::file_size(own), 7);
}

TEST_F(Confined, CannotReachTheServer) {
  const fs::path process = "/proc/" + std::to_string(server);
  for (const char* name : {"environ", "mem", "cmdline", "fd/0"}) {
    EXPECT_EQ(error_of(opening(process / name)), EACCES) << name;
  }
  char byte = 0;
  const iovec place{&byte, 1};
  EXPECT_EQ(error_of([&] { return process_vm_readv(server, &place, 1, &place, 1, 0); }), EPERM);
  EXPECT_EQ(error_of([&] { return kill(server, 0); }), EPERM);
  EXPECT_EQ(error_of([&] { return syscall(SYS_tgkill, server, server, 0); }), EPERM);
  EXPECT_EQ(error_of([&] { return fcntl(kSocketDescriptor, F_SETOWN, server); }), EPERM);
  const int niceness = getpriority(PRIO_PROCESS, server);
  EXPECT_EQ(error_of([&] { return setpriority(PRIO_PROCESS, server, niceness); }), EPERM);
  EXPECT_EQ(error_of([] { return kill(getpid(), 0); }), 0);
}

TEST_F(Confined, HasNoNetwork) {
  EXPECT_EQ(error_of(opening("/proc/self/maps")), 0);
  EXPECT_EQ(error_of(opening("/proc/self/net/tcp")), EACCES);
  const Descriptor listening(socket(AF_UNIX, SOCK_STREAM, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  (folder / "s").native().copy(address.sun_path, sizeof(address.sun_path) - 1);
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  ASSERT_EQ(bind(listening.get(), name, sizeof(address)), 0);
  ASSERT_EQ(listen(listening.get(), 1), 0);
  const auto connecting = [&] {
    const int own = socket(AF_UNIX, SOCK_STREAM, 0);
    return own < 0 ? own : connect(own, name, sizeof(address));
  };
  for (const bool cards : {false, true}) {
    terms.cards = cards;
    for (const int family : {AF_INET, AF_INET6, AF_NETLINK, AF_UNIX}) {
      EXPECT_EQ(error_of([&] { return socket(family, SOCK_DGRAM, 0); }), EPERM);
    }
    EXPECT_EQ(error_of([] { return socket(AF_INET, SOCK_STREAM, 0); }), EPERM);
    EXPECT_EQ(error_of(connecting), cards ? ENOENT : EPERM);
  }
  terms.mps = true;
  EXPECT_EQ(error_of(connecting), 0);
}

TEST_F(Confined, StartsThreadsButNoProcessOrProgram) {
  const auto threading = [] {
    std::thread([] {}).join();
    return 0;
  };
  EXPECT_EQ(error_of(threading), 0);
  EXPECT_EQ(error_of([] { return fork(); }), EPERM);
  const fs::path program = terms.cache.folder / "program";
  EXPECT_EQ(error_of([&] { return execl(program.c_str(), "program", nullptr); }), EPERM);
  EXPECT_EQ(error_of([] { return prctl(PR_SET_PDEATHSIG, 0); }), EPERM);
}

TEST_F(Confined, LowersItsPriorityButCannotRaiseIt) {
  const sched_param none{};
  const auto nice_and_back = [](int back) {
    return [back] {
      const auto thread = static_cast<id_t>(syscall(SYS_gettid));
      return setpriority(PRIO_PROCESS, thread, 19) < 0 ? -1
                                                       : setpriority(PRIO_PROCESS, thread, back);
    };
  };
  EXPECT_EQ(error_of(nice_and_back(19)), 0);
  EXPECT_EQ(error_of(nice_and_back(18)), EACCES);
  EXPECT_EQ(error_of([&] { return sched_setscheduler(0, SCHED_IDLE, &none); }), 0);
  EXPECT_EQ(error_of([&] { return sched_setscheduler(0, SCHED_OTHER, &none); }), EPERM);
  EXPECT_EQ(error_of([] { return setsid(); }), EPERM);
}

TEST_F(Confined, CannotMapFarMoreThanItsMemory) {
  const auto mapping = [](Bytes size, int flags) {
    return [=] {
      const void* start = mmap(nullptr, size.count, PROT_READ | PROT_WRITE,
                               flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      return start == MAP_FAILED ? -1 : 0;
    };
  };
  EXPECT_EQ(error_of(mapping(mebibytes(512), MAP_PRIVATE)), 0);
  EXPECT_EQ(error_of(mapping(mebibytes(5000), MAP_PRIVATE)), ENOMEM);
  EXPECT_EQ(error_of(mapping(mebibytes(1), MAP_SHARED)), EPERM);
}

}  // namespace
}  // namespace rateio::engine::sandbox::confinement_test
