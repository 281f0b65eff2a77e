#include "engine/sandbox/confinement.h"

#include <fcntl.h>
#include <link.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "backend/llama/library.h"
#include "engine/sandbox/broker.h"

namespace rateio::engine::sandbox {
namespace {

namespace fs = std::filesystem;

// From linux/landlock.h, which the sysroot is too old to have.
constexpr long kCreateRuleset = 444;
constexpr long kAddRule = 445;
constexpr long kRestrictSelf = 446;
constexpr uint32_t kAskVersion = 1;
constexpr int kPathBeneath = 1;
constexpr uint64_t kExecute = 1 << 0;
constexpr uint64_t kWriteFile = 1 << 1;
constexpr uint64_t kReadFile = 1 << 2;
constexpr uint64_t kReadFolder = 1 << 3;
constexpr uint64_t kRemoveFolder = 1 << 4;
constexpr uint64_t kRemoveFile = 1 << 5;
constexpr uint64_t kMakeFolder = 1 << 7;
constexpr uint64_t kMakeFile = 1 << 8;
constexpr uint64_t kFirstRights = (1 << 13) - 1;
constexpr uint64_t kRefer = 1 << 13;     // Version 2.
constexpr uint64_t kTruncate = 1 << 14;  // Version 3.
constexpr uint64_t kTcp = 3;             // Version 4: binding and connecting.
constexpr uint64_t kScopes = 3;          // Version 6: abstract sockets and signals.

struct RulesetAttributes {
  uint64_t files = 0;
  uint64_t network = 0;
  uint64_t scopes = 0;
};

struct [[gnu::packed]] PathRule {
  uint64_t rights = 0;
  int32_t file = -1;
};

constexpr uint64_t kRead = kReadFile | kReadFolder;
// No links or pipes, since the server reads the cache too.
constexpr uint64_t kOwn =
    kRead | kWriteFile | kTruncate | kMakeFile | kRemoveFile | kMakeFolder | kRemoveFolder | kRefer;
constexpr rlim_t kMostDescriptors = 4096;
constexpr uint32_t kThreadsOfAnInterpreter = 64;

std::unexpected<Error> refused(std::string_view what) {
  return fail(Code::kUnavailable, "cannot {}: {}", what, std::strerror(errno));
}

struct Ruleset {
  Descriptor descriptor;
  uint64_t handled = 0;

  // What is not there, or takes no rule, stays out of reach.
  void allow(const fs::path& path, uint64_t rights) const {
    allow(Descriptor(open(path.c_str(), O_PATH | O_CLOEXEC)), rights);
  }

  // Nothing if a link has come to stand in the path since it was checked.
  void allow_exactly(const fs::path& path, uint64_t rights) const {
    const Descriptor file(open(path.c_str(), O_PATH | O_CLOEXEC));
    std::error_code error;
    if (fs::read_symlink("/proc/self/fd/" + std::to_string(file.get()), error) == path) {
      allow(file, rights);
    }
  }

  void allow(const Descriptor& file, uint64_t rights) const {
    struct stat status{};
    if (!file || fstat(file.get(), &status) != 0) return;
    if (!S_ISDIR(status.st_mode)) rights &= kExecute | kReadFile | kWriteFile | kTruncate;
    const PathRule rule{rights & handled, file.get()};
    syscall(kAddRule, descriptor.get(), kPathBeneath, &rule, 0);
  }

  // Those of a folder's entries whose names contain `part`.
  void allow_each(const fs::path& folder, std::string_view part, uint64_t rights) const {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
      if (entry->path().filename().native().contains(part)) allow(entry->path(), rights);
    }
  }
};

// Where the libraries of this process came from, and where the loader would look for more.
std::vector<fs::path> library_folders() {
  std::vector<fs::path> folders{"/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib/wsl/lib",
                                "/usr/local/nvidia/lib64", "/usr/local/cuda/compat"};
  folders.push_back(backend::llama::library_path().parent_path());
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* found) {
        const fs::path file = library->dlpi_name;
        if (file.is_absolute())
          static_cast<decltype(folders)*>(found)->push_back(file.parent_path());
        return 0;
      },
      &folders);
  const char* variable = std::getenv("LD_LIBRARY_PATH");
  std::istringstream list(variable != nullptr ? variable : "");
  for (std::string folder; std::getline(list, folder, ':');) folders.emplace_back(folder);
  std::ranges::sort(folders);
  folders.erase(std::ranges::unique(folders).begin(), folders.end());
  return folders;
}

void allow_libraries(const Ruleset& rules) {
  // File by file, since such a folder may hold other things too.
  for (const fs::path& folder : library_folders()) rules.allow_each(folder, ".so", kReadFile);
  rules.allow("/etc/ld.so.cache", kRead);
}

void allow_cards(const Ruleset& rules, bool mps) {
  rules.allow_each("/dev", "nvidia", kRead | kWriteFile);
  for (const char* path : {"/proc/self", "/proc/driver/nvidia", "/proc/devices", "/proc/modules",
                           "/proc/sys/vm", "/sys/bus/pci", "/sys/devices", "/sys/module"}) {
    rules.allow(path, kRead);
  }
  // The driver names its threads.
  rules.allow("/proc/self/task", kWriteFile | kTruncate);
  if (!mps) return;
  const char* pipes = std::getenv("CUDA_MPS_PIPE_DIRECTORY");
  rules.allow(pipes != nullptr ? pipes : "/tmp/nvidia-mps", kRead | kWriteFile);
  rules.allow("/dev/shm", kOwn);
}

// With the files that describe the machine.
Result<Ruleset> make_ruleset(uint32_t version, bool guards_reading) {
  RulesetAttributes handled{
      .files = kFirstRights | (version >= 2 ? kRefer : 0) | (version >= 3 ? kTruncate : 0),
      .network = version >= 4 ? kTcp : 0,
      .scopes = version >= 6 ? kScopes : 0};
  if (!guards_reading) handled.files &= ~kRead;
  Ruleset rules{Descriptor(syscall(kCreateRuleset, &handled, sizeof(handled), 0)), handled.files};
  if (!rules.descriptor) return refused("make a Landlock ruleset");
  // Not all of /proc/self, which also lists the machine's connections.
  for (const char* path :
       {"/proc/self/maps", "/proc/self/status", "/proc/self/statm", "/proc/cpuinfo",
        "/proc/meminfo", "/etc/localtime", "/proc/sys/vm/overcommit_memory",
        "/sys/devices/system/cpu", "/dev/urandom"}) {
    rules.allow(path, kRead);
  }
  return rules;
}

Result<> restrict_files(const Terms& terms, const Confinement& given) {
  // Rules cannot be added later, so with no broker the worker could not read its own models.
  const Ruleset rules = RATEIO_TRY(make_ruleset(given.landlock, given.broker));
  if (terms.cache.size != Bytes{}) rules.allow(terms.cache.folder, kOwn);
  if (terms.cards || terms.has_language()) allow_libraries(rules);
  // Some builds of libllama look there for a library for each kind of device.
  if (terms.has_language()) rules.allow(backend::llama::library_path().parent_path(), kReadFolder);
  if (terms.cards) allow_cards(rules, terms.mps);
  if (syscall(kRestrictSelf, rules.descriptor.get(), 0) != 0) return refused("apply Landlock");
  return {};
}

void lower_limit(int resource, rlim_t most) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, most);
  setrlimit(resource, &limit);
}

// Little, except under ASan, which has mapped terabytes.
uint64_t data_mapped_already() {
  std::ifstream sizes("/proc/self/statm");
  uint64_t pages = 0;
  for (int field = 0; field < 6; ++field) sizes >> pages;
  return sizes ? pages * getpagesize() : 0;
}

void lower_limits(const Terms& terms) {
  for (const int resource : {RLIMIT_CORE, RLIMIT_NICE, RLIMIT_RTPRIO}) lower_limit(resource, 0);
  lower_limit(RLIMIT_NOFILE, kMostDescriptors);
  // When the machine runs out of memory, the kernel is to take a worker before the server.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  // The server watches resident memory. This stops what it would be too late for, and is loose
  // since it counts untouched pages too. CUDA maps far more than it uses.
  if (terms.cards) return;
  pthread_attr_t defaults;
  size_t stack = 0;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &stack);
  pthread_attr_destroy(&defaults);
  lower_limit(RLIMIT_DATA, data_mapped_already() +
                               kLoadGrowth * (terms.memory + terms.language_budget).count +
                               terms.threads * stack);
}

Result<> drop_privileges() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  if (syscall(SYS_capset, &header, none.data()) != 0) return refused("drop capabilities");
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return refused("give up privileges");
  return {};
}

}  // namespace

uint32_t landlock_version() {
  return std::max(0L, syscall(kCreateRuleset, nullptr, 0, kAskVersion));
}

Result<Confinement> confine(const Terms& terms, const HandOver& hand_over) {
  std::error_code error;
  if (std::distance(fs::directory_iterator("/proc/self/task", error), {}) != 1) {
    return fail(Code::kUnavailable, "a worker needs /proc, and must start with one thread");
  }
  lower_limits(terms);
  RATEIO_TRY(drop_privileges());
  Confinement given;
  given.landlock = landlock_version();
  // A kernel that has Landlock also has all that the broker needs of seccomp.
  Result<Descriptor> listener = install_filter(terms, given.landlock > 0);
  if (!listener) listener = install_filter(terms, false);
  given.seccomp = listener.has_value();
  if (listener && *listener) {
    // Closed at once: with it, the worker could answer its own questions.
    RATEIO_TRY(hand_over(Descriptor(*std::move(listener)).get()));
    given.broker = broker_answers();
  }
  if (given.landlock > 0) RATEIO_TRY(restrict_files(terms, given));
  return given;
}

Result<> confine(const Launch& launch) {
  const uint32_t version = landlock_version();
  if (version == 0) return fail(Code::kUnavailable, "this system has no Landlock to confine it");
  lower_limits({.memory = launch.memory, .threads = kThreadsOfAnInterpreter});
  RATEIO_TRY(drop_privileges());
  const Ruleset rules = RATEIO_TRY(make_ruleset(version, true));
  allow_libraries(rules);
  // The program that loads all others.
  rules.allow_each("/lib64", "ld-linux", kReadFile | kExecute);
  for (const char* path : {"/usr/share/zoneinfo", "/usr/lib/locale"}) rules.allow(path, kRead);
  rules.allow("/dev/null", kReadFile | kWriteFile | kTruncate);
  for (const fs::path& path : launch.readable) rules.allow_exactly(path, kRead | kExecute);
  if (syscall(kRestrictSelf, rules.descriptor.get(), 0) != 0) return refused("apply Landlock");
  return install_interpreter_filter();
}

}  // namespace rateio::engine::sandbox
