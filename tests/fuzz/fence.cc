#include "fence.h"

#include <fcntl.h>
#include <sanitizer/common_interface_defs.h>
#include <seccomp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstring>

#include "base/check.h"

namespace rateio::fuzz {
namespace {

// What would otherwise be opened or started at its first use.
void start_what_is_needed() {
  std::array<char, 256> name{};
  __sanitizer_symbolize_pc(__builtin_return_address(0), "%f", name.data(), name.size());
  tzset();
  std::ignore = std::chrono::get_tzdb();
  RATEIO_CHECK(std::freopen("/dev/null", "r", stdin) != nullptr);
}

void refuse_calls() {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  for (const char* name : {"socket", "connect", "execve", "execveat", "io_uring_setup"}) {
    RATEIO_CHECK(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), seccomp_syscall_resolve_name(name),
                                  0) == 0);
  }
  // Nothing here need reach the disk, and waiting for it would be most of some targets' time.
  RATEIO_CHECK(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(fsync), 0) == 0);
  RATEIO_CHECK(seccomp_load(filter) == 0);
  seccomp_release(filter);
  RATEIO_CHECK(socket(AF_UNIX, SOCK_STREAM, 0) < 0 && errno == EPERM);
}

Result<> refuse_files(const std::filesystem::path& folder) {
  // From linux/landlock.h, which the sysroot is too old to have.
  constexpr long kCreateRuleset = 444;
  constexpr long kAddRule = 445;
  constexpr long kRestrictSelf = 446;
  constexpr int kPathBeneath = 1;
  constexpr uint64_t kRead = 1 << 2 | 1 << 3;
  constexpr uint64_t kAll = (1 << 13) - 1;
  struct [[gnu::packed]] Rule {
    uint64_t rights;
    int32_t file;
  };

  const int rules = static_cast<int>(syscall(kCreateRuleset, &kAll, sizeof(kAll), 0));
  if (rules < 0) return fail(Code::kUnsupported, "this kernel has no Landlock");
  // The sanitizers read the second.
  for (const Rule rule :
       {Rule{kAll, open(folder.c_str(), O_PATH)}, Rule{kRead, open("/proc/self", O_PATH)}}) {
    RATEIO_CHECK(syscall(kAddRule, rules, kPathBeneath, &rule, 0) == 0);
    close(rule.file);
  }
  RATEIO_CHECK(syscall(kRestrictSelf, rules, 0) == 0);
  close(rules);
  RATEIO_CHECK(open((folder / "..").c_str(), O_RDONLY) < 0 && errno == EACCES);
  return {};
}

}  // namespace

Result<> fence_in(const std::filesystem::path& folder) {
  start_what_is_needed();
  clearenv();
  setenv("HOME", folder.c_str(), 1);
  setenv("KEY", "a-key-for-fuzzing", 1);
  refuse_calls();
  return refuse_files(folder);
}

}  // namespace rateio::fuzz
