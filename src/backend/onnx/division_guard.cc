#include "backend/onnx/division_guard.h"

#include <csetjmp>
#include <csignal>

namespace rateio::backend::onnx {
namespace {

thread_local sigjmp_buf* escape = nullptr;

void on_arithmetic_fault(int signal) {
  if (escape != nullptr) siglongjmp(*escape, 1);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

bool install_handler() {
  struct sigaction action{};
  action.sa_handler = on_arithmetic_fault;
  // The signal stays unblocked, so no mask need be saved before each run.
  action.sa_flags = SA_NODEFER;
  return sigaction(SIGFPE, &action, nullptr) == 0;
}

struct Armed {
  explicit Armed(sigjmp_buf& target) { escape = &target; }
  ~Armed() { escape = nullptr; }
};

}  // namespace

bool guard_against_division_by_zero(const std::function<void()>& work) {
  [[maybe_unused]] static const bool installed = install_handler();
  sigjmp_buf target;
  const Armed armed(target);
  if (sigsetjmp(target, 0) != 0) return false;
  work();
  return true;
}

}  // namespace rateio::backend::onnx
