#pragma once

#include <memory>

#include "base/error.h"

namespace rateio::device {

// A CUDA stream of the card's highest priority, whose kernels start before those that wait on other
// streams. It is in the primary context, so the CUDA runtime can use it as a cudaStream_t. The last
// owner destroys it, on any thread.
Result<std::shared_ptr<void>> open_priority_stream(int cuda_index,
                                                   const char* driver_library = "libcuda.so.1");

}  // namespace rateio::device
