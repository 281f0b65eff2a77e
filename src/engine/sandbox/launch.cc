#include "engine/sandbox/launch.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>

#include "base/c_strings.h"
#include "base/text.h"
#include "device/cpu/priority.h"
#include "engine/sandbox/confinement.h"

namespace rateio::engine::sandbox {
namespace {

// Standard input is a pipe to which the server never writes. When the server's end closes, the
// kernel now kills this whole process group, so that a model's own children go too.
bool tie_group_to_server() {
  const int lifeline = dup(STDIN_FILENO);
  return fcntl(lifeline, F_SETOWN, -getpid()) == 0 && fcntl(lifeline, F_SETSIG, SIGKILL) == 0 &&
         fcntl(lifeline, F_SETFL, O_ASYNC) == 0;
}

bool give_program(const std::string& program) {
  const Descriptor file(memfd_create("rateio-program", MFD_CLOEXEC));
  return std::cmp_equal(pwrite(file.get(), program.data(), program.size(), 0), program.size()) &&
         dup2(file.get(), STDIN_FILENO) >= 0;
}

}  // namespace

Error become(const Launch& launch) {
  // To die first would be to close the lifeline. A confined process can have no children, and keeps
  // the signal that it cannot turn off.
  if (!launch.is_confined && tie_group_to_server()) prctl(PR_SET_PDEATHSIG, 0);
  // An interpreter would raise an error at a full pipe. The server never stops reading it.
  fcntl(STDOUT_FILENO, F_SETFL, 0);
  std::ignore = chdir(launch.working_folder.c_str());
  cpu_set_t cores;
  CPU_ZERO(&cores);
  for (const int core : launch.cores) CPU_SET(core, &cores);
  if (!launch.cores.empty()) sched_setaffinity(0, sizeof(cores), &cores);
  if (launch.is_lowly) device::lower_priority(getpid(), 1);
  // When the machine runs out of memory, the kernel is to take it before the server.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  if (give_program(launch.program)) {
    if (launch.is_confined) {
      if (const Result<> confined = confine(launch); !confined) return confined.error();
    }
    execve(launch.command.front().c_str(), pointers_to(launch.command).data(),
           pointers_to(launch.environment).data());
  }
  return fail(Code::kUnavailable, "cannot run {}: {}", printable(launch.command.front()),
              std::strerror(errno))
      .error();
}

}  // namespace rateio::engine::sandbox
