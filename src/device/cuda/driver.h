#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "base/error.h"

namespace rateio::device {

// The NVIDIA driver, found at run time so that one binary runs with or without it.
class Driver {
 public:
  // Loads and starts it, or finds it started. Fails, saying why, where it is absent, too old
  // or cannot start.
  static Result<Driver> open(const char* driver_library) {
    // Never closed: the driver starts threads of its own.
    void* library = dlopen(driver_library, RTLD_NOW);
    if (library == nullptr) {
      return fail(Code::kUnavailable, "there is no NVIDIA driver ({})", dlerror());
    }
    const Driver driver(library);
    RATEIO_TRY(driver.check_version());
    RATEIO_TRY(driver.call<decltype(cuInit)>("cuInit", 0U));
    return driver;
  }

  // `Function` is the type that cuda.h gives `symbol`.
  template <typename Function, typename... Args>
  Result<> call(const char* symbol, Args... args) const {
    const auto function = find<Function>(symbol);
    if (function == nullptr) {
      return fail(Code::kUnavailable, "the NVIDIA driver is too old: it has no {}", symbol);
    }
    const CUresult status = function(args...);
    if (status == CUDA_SUCCESS) return {};
    return fail(Code::kUnavailable, "the NVIDIA driver's {} failed: {} (error {})", symbol,
                reason_for(status), static_cast<int>(status));
  }

  // The same, for a caller that tells errors apart.
  template <typename Function, typename... Args>
  CUresult status_of(const char* symbol, Args... args) const {
    const auto function = find<Function>(symbol);
    return function != nullptr ? function(args...) : CUDA_ERROR_NOT_SUPPORTED;
  }

  const char* reason_for(CUresult status) const {
    const char* reason = nullptr;
    status_of<decltype(cuGetErrorString)>("cuGetErrorString", status, &reason);
    return reason != nullptr ? reason : "unknown";
  }

 private:
  explicit Driver(void* library) : library_(library) {}

  // A build runs on any driver of its own major version of CUDA or a later one.
  Result<> check_version() const {
    constexpr int kMajor = CUDA_VERSION / 1000;
    int version = 0;
    RATEIO_TRY(call<decltype(cuDriverGetVersion)>("cuDriverGetVersion", &version));
    if (version / 1000 >= kMajor) return {};
    return fail(Code::kUnavailable,
                "the NVIDIA driver is too old: it supports CUDA {}.{}, and this build is for CUDA "
                "{}.{}; install a driver for CUDA {}.0 or later",
                version / 1000, version % 1000 / 10, kMajor, CUDA_VERSION % 1000 / 10, kMajor);
  }

  template <typename Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(dlsym(library_, symbol));
  }

  void* library_;
};

}  // namespace rateio::device
