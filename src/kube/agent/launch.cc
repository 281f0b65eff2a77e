#include "kube/agent/launch.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "base/c_strings.h"
#include "base/clock.h"
#include "base/text.h"

namespace rateio::kube::agent {
namespace {

// The C library's headers may be older than close_range, whose number is the same on every machine.
constexpr long kCloseRange = 436;
// Starts what the child prints when it cannot run the program. It then exits with errno.
constexpr char kGaveUp = '\1';

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view text)
      : descriptor_(static_cast<int>(syscall(SYS_memfd_create, "rateio", 0))) {
    std::ignore = pwrite(descriptor_, text.data(), text.size(), 0);
  }
  MemoryFile(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  int descriptor() const { return descriptor_; }
  std::string text() const {
    std::string text(4096, '\0');
    text.resize(std::max<ssize_t>(pread(descriptor_, text.data(), text.size(), 0), 0));
    return text;
  }

 private:
  int descriptor_;
};

// All that the child needs, since after fork() it may not allocate.
struct Passage {
  // The mount namespace is last, since the others are found through it.
  std::vector<std::string> namespaces;
  std::string new_cgroup;
  std::vector<std::string> cgroup_lists;
  std::vector<std::pair<std::string, std::string>> binds;
  bool must_bind = false;
  std::string new_root;
  std::vector<char*> arguments;
  std::vector<char*> variables;
};

// Version 2 has one tree, whose root may take no processes. Version 1 has one for each controller.
void plan_cgroups(const Host& host, Passage& passage) {
  const fs::path trees = "/sys/fs/cgroup";
  std::error_code ignored;
  if (fs::exists(host.reach(trees / "cgroup.controllers"), ignored)) {
    passage.new_cgroup = trees / "rateio-mps";
    passage.cgroup_lists.push_back(passage.new_cgroup + "/cgroup.procs");
    return;
  }
  for (const fs::directory_entry& tree : fs::directory_iterator(host.reach(trees), ignored)) {
    if (tree.is_symlink(ignored) || !fs::exists(tree.path() / "cgroup.procs", ignored)) continue;
    passage.cgroup_lists.push_back(trees / tree.path().filename() / "cgroup.procs");
  }
}

Result<Passage> plan_passage(const Host& host, const Driver& driver, const Launch& launch) {
  Passage passage{.must_bind = host.is_seen_from_container() || driver.is_file_system,
                  .arguments = pointers_to(launch.arguments),
                  .variables = pointers_to(launch.variables)};
  if (host.is_seen_from_container()) {
    for (const char* kind : {"cgroup", "ipc", "uts", "net", "mnt"}) {
      passage.namespaces.push_back(host.proc / "1/ns" / kind);
    }
    if (launch.outlives_agent) plan_cgroups(host, passage);
    if (launch.outlives_agent && passage.cgroup_lists.empty()) {
      return fail(Code::kInternal, "there are no cgroups under {}",
                  host.reach("/sys/fs/cgroup").string());
    }
  }
  const fs::path top = driver.is_file_system ? driver.root : "/";
  passage.binds.emplace_back(launch.folder / "shm", top / "dev/shm");
  if (driver.is_file_system) {
    passage.binds.emplace_back(launch.folder,
                               top / folder_inside(driver, launch.folder).relative_path());
    passage.new_root = top;
  }
  return passage;
}

void must(bool succeeded, const char* doing, const char* object) {
  if (succeeded) return;
  const int problem = errno;
  std::ignore = write(STDERR_FILENO, &kGaveUp, 1);
  for (const char* text : {doing, object}) std::ignore = write(STDERR_FILENO, text, strlen(text));
  _exit(problem);
}

[[noreturn]] void become(const Passage& passage, int input, int output) {
  dup2(input, STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGPIPE, SIG_DFL);
  setsid();
  for (const std::string& name : passage.namespaces) {
    const int entry = open(name.c_str(), O_RDONLY);
    must(entry >= 0 && setns(entry, 0) == 0, "enter ", name.c_str());
  }
  if (!passage.new_cgroup.empty()) mkdir(passage.new_cgroup.c_str(), 0755);
  for (const std::string& name : passage.cgroup_lists) {
    const int list = open(name.c_str(), O_WRONLY);
    must(list >= 0 && write(list, "0", 1) == 1, "join ", name.c_str());
  }
  // As a slave it still sees pods' volumes unmounted, and so holds none of them.
  const bool has_own_mounts =
      unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0;
  must(has_own_mounts || !passage.must_bind, "make ", "a mount namespace");
  for (const auto& [from, to] : passage.binds) {
    if (!has_own_mounts) break;
    must(mount(from.c_str(), to.c_str(), nullptr, MS_BIND, nullptr) == 0, "mount ", to.c_str());
  }
  const char* root = passage.new_root.c_str();
  must((passage.new_root.empty() || chroot(root) == 0) && chdir("/") == 0, "enter ", root);
  // A daemon that kept the agent's sockets would keep its ports too.
  if (syscall(kCloseRange, 3U, ~0U, 0U) != 0) {
    for (int descriptor = 3; descriptor < 4096; ++descriptor) close(descriptor);
  }
  execve(passage.arguments[0], passage.arguments.data(), passage.variables.data());
  must(false, "run ", passage.arguments[0]);
  _exit(1);
}

std::optional<int> wait_for(pid_t child, Duration timeout) {
  int status = 0;
  for (const Time deadline = now() + timeout; waitpid(child, &status, WNOHANG) == 0;) {
    if (now() > deadline) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return status;
}

}  // namespace

fs::path folder_inside(const Driver& driver, const fs::path& folder) {
  return driver.is_file_system ? "/tmp" : folder;
}

Result<std::string> run_on_node(const Host& host, const Driver& driver, const Launch& launch) {
  const Passage passage = RATEIO_TRY(plan_passage(host, driver, launch));
  // Not pipes, whose ends a daemon may keep open.
  const MemoryFile input(launch.input);
  const MemoryFile output("");
  const std::string& program = launch.arguments.front();
  const pid_t child = input.descriptor() < 0 || output.descriptor() < 0 ? -1 : fork();
  if (child < 0) return fail(Code::kInternal, "cannot run {}: {}", program, std::strerror(errno));
  if (child == 0) become(passage, input.descriptor(), output.descriptor());
  const std::optional<int> status = wait_for(child, launch.timeout);
  if (!status) {
    kill(child, SIGKILL);
    wait_for(child, launch.timeout);
    return fail(Code::kTimeout, "{} did not answer in {}", program, to_string(launch.timeout));
  }
  std::string printed = output.text();
  if (*status == 0) return printed;
  if (printed.starts_with(kGaveUp)) {
    return fail(Code::kInternal, "cannot {}: {}", printed.substr(1),
                std::strerror(WEXITSTATUS(*status)));
  }
  return fail(Code::kUnavailable, "{} failed with {}", program, quote(trim(printed)));
}

}  // namespace rateio::kube::agent
