// How this folder's sources call NVML. Not for other headers.
#pragma once

#include <dlfcn.h>
#include <nvml.h>

#include <array>

#include "base/error.h"

// Calls a function by the name and with the type that nvml.h gives it. Name the version in full:
// the header's macros do not reach the string.
#define RATEIO_NVML(library, function, ...) \
  nvml::call<decltype(function)>(library, #function __VA_OPT__(, ) __VA_ARGS__)

namespace rateio::device::nvml {

// Holds a name, a UUID or a version.
using Text = std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE>;

template <typename Function, typename... Args>
nvmlReturn_t call(void* library, const char* symbol, Args... args) {
  const auto function = reinterpret_cast<Function*>(dlsym(library, symbol));
  return function != nullptr ? function(args...) : NVML_ERROR_FUNCTION_NOT_FOUND;
}

inline Result<> check(void* library, const char* doing, nvmlReturn_t status) {
  if (status == NVML_SUCCESS) return {};
  const auto explain =
      reinterpret_cast<decltype(nvmlErrorString)*>(dlsym(library, "nvmlErrorString"));
  return fail(Code::kUnavailable, "NVML cannot {}: {} (error {})", doing,
              explain != nullptr ? explain(status) : "unknown", static_cast<int>(status));
}

}  // namespace rateio::device::nvml
