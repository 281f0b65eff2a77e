#include <algorithm>
#include <stdexcept>
#include <vector>

#include "card.h"

namespace rateio::gpu {
namespace {

// It divides every card's limit on an SM's threads, so a full wave leaves no room for a probe.
constexpr int kThreads = 256;

__device__ unsigned long long nanoseconds() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void spin(unsigned long long duration) {
  const unsigned long long end = nanoseconds() + duration;
  while (nanoseconds() < end) {
  }
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

int blocks_in_a_wave() {
  int sms = 0;
  int blocks = 0;
  check(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, spin, kThreads, 0));
  return sms * blocks;
}

}  // namespace

std::shared_ptr<void> open_plain_stream() {
  cudaStream_t stream{};
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

void launch(const Work& work, void* stream) {
  const int blocks = work.waves * blocks_in_a_wave();
  for (int i = 0; i < work.kernels; ++i) {
    spin<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(work.block.count() * 1000);
  }
  check(cudaGetLastError());
}

void launch_probe(void* stream) {
  spin<<<1, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(0);
  check(cudaGetLastError());
}

bool is_busy(void* stream) {
  const cudaError_t status = cudaStreamQuery(static_cast<cudaStream_t>(stream));
  if (status != cudaErrorNotReady) check(status);
  // Or the next launch would be blamed for it.
  cudaGetLastError();
  return status == cudaErrorNotReady;
}

void wait_for(void* stream) { check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream))); }

size_t free_memory() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return free;
}

void fill(void* data, size_t size, unsigned char value) {
  check(cudaMemset(data, value, size));
  check(cudaDeviceSynchronize());
}

bool holds_only(const void* data, size_t size, unsigned char value) {
  std::vector<unsigned char> copy(size);
  check(cudaMemcpy(copy.data(), data, size, cudaMemcpyDeviceToHost));
  return std::all_of(copy.begin(), copy.end(), [&](unsigned char byte) { return byte == value; });
}

}  // namespace rateio::gpu
