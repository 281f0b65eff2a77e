// The first card, through the CUDA runtime, as ONNX Runtime reaches it. Each function throws
// std::runtime_error when the runtime fails. A stream is a cudaStream_t.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>

namespace rateio::gpu {

// Kernels that each fill every SM `waves` times over with blocks that last `block`.
struct Work {
  int kernels = 1;
  int waves = 1;
  std::chrono::microseconds block{};
};

// Of the default priority, which is the lowest.
std::shared_ptr<void> open_plain_stream();

// Neither waits. A probe is one block that ends at once.
void launch(const Work& work, void* stream);
void launch_probe(void* stream);

bool is_busy(void* stream);
void wait_for(void* stream);

size_t free_memory();
void fill(void* data, size_t size, unsigned char value);
bool holds_only(const void* data, size_t size, unsigned char value);

}  // namespace rateio::gpu
