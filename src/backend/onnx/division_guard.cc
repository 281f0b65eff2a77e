#include "backend/onnx/division_guard.h"

#include <ucontext.h>

#include <csignal>
#include <cstdint>

namespace rateio::backend::onnx {
namespace {

thread_local volatile bool* tripped_flag = nullptr;

// Steps over the x86-64 DIV or IDIV that faulted, as if it had given 0. Jumping out of the run
// instead would lose its memory, as often as a tenant cared to ask. False for another instruction.
bool skip_division(greg_t* registers) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the register holds an address
  const auto* code = reinterpret_cast<const uint8_t*>(registers[REG_RIP]);
  bool sixteen_bits = false;
  // Prefixes: operand size, address size, a segment, or REX.
  for (; (*code & 0xFC) == 0x64 || (*code & 0xE7) == 0x26 || (*code & 0xF0) == 0x40; ++code) {
    sixteen_bits = sixteen_bits || *code == 0x66;
  }
  const uint8_t opcode = *code++;
  if ((opcode & 0xFE) != 0xF6 || (*code & 0x30) != 0x30) return false;

  // The operand: a mode and a base, then perhaps an index byte and a displacement.
  const int mode = *code >> 6;
  int base = *code++ & 7;
  if (mode != 3 && base == 4) base = *code++ & 7;
  if (mode == 1) code += 1;
  if (mode == 2 || (mode == 0 && base == 5)) code += 4;
  registers[REG_RIP] = reinterpret_cast<greg_t>(code);

  // An 8-bit division writes only AX; a wider one writes its remainder to DX.
  const greg_t kept = opcode == 0xF6 || sixteen_bits ? ~greg_t{0xFFFF} : 0;
  registers[REG_RAX] &= kept;
  if (opcode == 0xF7) registers[REG_RDX] &= kept;
  return true;
}

void on_arithmetic_fault(int signal, siginfo_t* info, void* context) {
  if (tripped_flag != nullptr && info->si_code == FPE_INTDIV &&
      skip_division(static_cast<ucontext_t*>(context)->uc_mcontext.gregs)) {
    *tripped_flag = true;
    return;
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

bool install_handler() {
  struct sigaction action{};
  action.sa_sigaction = on_arithmetic_fault;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGFPE, &action, nullptr) == 0;
}

}  // namespace

DivisionGuard::DivisionGuard() {
  [[maybe_unused]] static const bool installed = install_handler();
  tripped_flag = &tripped_;
}

DivisionGuard::~DivisionGuard() { tripped_flag = nullptr; }

}  // namespace rateio::backend::onnx
