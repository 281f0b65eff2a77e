#include "backend/llama/library.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>

#include "backend/llama/calls.h"
#include "backend/prefix.h"
#include "base/text.h"

namespace rateio::backend::llama {
namespace {

constexpr size_t kMostBuffers = 1024;
constexpr size_t kLongestReason = 400;

thread_local Transcript* current_transcript = nullptr;

template <typename Function>
bool find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

// MKL loads its kernels in its first product, which would otherwise be in somebody's request.
void warm_blas(void* library, const Calls& found) {
  void (*multiply)(int, int, int, int, int, int, float, const float*, int, const float*, int, float,
                   float*, int) = nullptr;
  if (found.limit_own_blas_threads == nullptr || !find(library, "cblas_sgemm", multiply)) return;
  constexpr int kRowMajor = 101;
  constexpr int kAsIs = 111;
  const float one = 1;
  float product = 0;
  found.limit_own_blas_threads(1);
  multiply(kRowMajor, kAsIs, kAsIs, 1, 1, 1, 1, &one, 1, &one, 1, 0, &product, 1);
}

Result<Calls> load() {
  const std::filesystem::path path = library_path();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return fail(Code::kInternal, "cannot open libllama: {}", dlerror());
  Calls found;
#define RATEIO_FIND(name) std::pair(#name, find(library, #name, found.name)),
  for (const auto& [name, is_there] : {RATEIO_LLAMA_CALLS(RATEIO_FIND)}) {
    if (is_there) continue;
    return fail(Code::kInternal, "{} has no {}; build Rateio again against it", path.string(),
                name);
  }
#undef RATEIO_FIND
  if (!find(library, "GOMP_parallel", found.run_in_team) ||
      !find(library, "omp_get_thread_num", found.place_in_team)) {
    found.run_in_team = nullptr;
  }
  find(library, "MKL_Set_Num_Threads_Local", found.limit_own_blas_threads);

  found.llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (current_transcript != nullptr) current_transcript->add(level, text);
      },
      nullptr);
  // Some builds keep each kind of device in a library of its own.
  if (found.ggml_backend_dev_count() == 0) {
    found.ggml_backend_load_all_from_path(path.parent_path().c_str());
  }
  found.llama_backend_init();
  warm_blas(library, found);
  return found;
}

const Result<Calls>& opened() {
  static const Result<Calls> once = load();
  return once;
}

}  // namespace

void prepare_process() {
  constexpr auto kSettings = std::to_array<std::pair<const char*, const char*>>({
      // Only the devices of the config are used.
      {"GGML_DISABLE_VULKAN", "1"},
      // Threads are pinned to their lanes, spin for 4 ms rather than 200, and stay with
      // the seat whose priority they have.
      {"KMP_AFFINITY", "disabled"},
      {"KMP_BLOCKTIME", "4"},
      {"KMP_HOT_TEAMS_MODE", "1"},
      // Otherwise an abort starts a debugger.
      {"GGML_NO_BACKTRACE", "1"},
  });
  for (const auto& [name, value] : kSettings) setenv(name, value, 0);
}

std::filesystem::path library_path() {
#ifdef RATEIO_LLAMA_LIBRARY
  return RATEIO_LLAMA_LIBRARY;
#else
  return runtime_prefix() / "lib/libllama.so";
#endif
}

Result<> open_library() {
  if (opened()) return {};
  return std::unexpected(opened().error());
}

const Calls& calls() { return *opened(); }

Transcript::Transcript() { current_transcript = this; }
Transcript::~Transcript() { current_transcript = nullptr; }

void Transcript::add(ggml_log_level level, std::string_view text) {
  if (level == GGML_LOG_LEVEL_ERROR && reason_.empty()) {
    // Each starts with the name of a function.
    const size_t colon = text.find(": ");
    reason_ = printable(
        trim(text.substr(colon == std::string_view::npos ? 0 : colon + 2, kLongestReason)));
  }
  if (text.contains(" buffer size = ") && buffers_.size() < kMostBuffers) {
    buffers_.emplace_back(text);
  }
}

}  // namespace rateio::backend::llama
