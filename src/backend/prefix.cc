#include "backend/prefix.h"

#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include "base/check.h"

namespace rateio::backend {

// The loader knows it, from the program's RPATH. A path compiled in would not survive an install,
// since conda rewrites its text but not the length that the compiler took of it.
std::filesystem::path runtime_prefix() {
  Dl_info library{};
  const int found = dladdr(OrtGetApiBase(), &library);
  RATEIO_CHECK(found != 0);
  return std::filesystem::path(library.dli_fname).lexically_normal().parent_path().parent_path();
}

}  // namespace rateio::backend
