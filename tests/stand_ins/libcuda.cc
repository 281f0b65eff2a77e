// A stand-in for the NVIDIA driver, written against its header. STAND_IN_CARDS says how many cards
// it has; without it, it fails to start as a driver with no card does. CUDA_VISIBLE_DEVICES may
// reorder them, and STAND_IN_CUDA_VERSION makes it another release than its header's. It has room
// for a few streams. Only contexts may be used by several threads at once.
#include <cuda.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUctx_st {
  std::atomic<int> holders = 0;
  // Of a kernel that has faulted. It stays until the context is destroyed.
  std::atomic<CUresult> error = CUDA_SUCCESS;
};

struct CUstream_st {
  // Null once it is destroyed.
  CUcontext context = nullptr;
  unsigned flags = 0;
  int priority = 0;
};

namespace {

constexpr int kHighestPriority = -5;

std::array<CUctx_st, 16> primary_contexts;
std::array<CUstream_st, 4> streams;
thread_local std::vector<CUcontext> context_stack;
int streams_made = 0;

// The cards' memory, which is the host's.
constexpr size_t kLargestBlock = size_t{1} << 30;
std::map<CUdeviceptr, std::vector<char>> blocks;
int synchronisations = 0;

// The cards that this process sees, by ordinal.
std::vector<int> visible_cards() {
  const int count = std::stoi(std::getenv("STAND_IN_CARDS"));
  std::vector<int> cards;
  if (const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream list(chosen);
    for (int card = 0; list >> card && card < count; list.ignore()) cards.push_back(card);
  } else {
    for (int card = 0; card < count; ++card) cards.push_back(card);
  }
  return cards;
}

}  // namespace

// Not the driver's: lets a test see streams that have come and gone.
extern "C" int stand_in_streams_made() { return streams_made; }

extern "C" int stand_in_blocks() { return static_cast<int>(blocks.size()); }
extern "C" int stand_in_synchronisations() { return synchronisations; }
extern "C" void stand_in_fault(int card, int error) {
  primary_contexts.at(card).error = static_cast<CUresult>(error);
}

CUresult cuInit(unsigned /*flags*/) {
  return std::getenv("STAND_IN_CARDS") != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
  const char* stated = std::getenv("STAND_IN_CUDA_VERSION");
  *version = stated != nullptr ? std::stoi(stated) : CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = "invalid argument";
  if (error == CUDA_ERROR_NO_DEVICE) *text = "no CUDA-capable device is detected";
  if (error == CUDA_ERROR_ILLEGAL_ADDRESS) *text = "an illegal memory access was encountered";
  if (error == CUDA_ERROR_OUT_OF_MEMORY) *text = "out of memory";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  if (std::getenv("STAND_IN_CARDS") == nullptr) return CUDA_ERROR_NOT_INITIALIZED;
  *count = static_cast<int>(visible_cards().size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::snprintf(name, size, "Stand-in card %d", visible_cards().at(device));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  const int card = visible_cards().at(device);
  for (int i = 0; i < 16; ++i) uuid->bytes[i] = static_cast<char>(0xA0 + 16 * card + i);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  *bytes = size_t{16} << 30;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &primary_contexts.at(device);
  ++(*context)->holders;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  if (primary_contexts.at(device).holders == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--primary_contexts.at(device).holders == 0) primary_contexts.at(device).error = CUDA_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = primary_contexts.at(device).holders > 0 ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context == nullptr || context->holders == 0) return CUDA_ERROR_INVALID_CONTEXT;
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = context_stack.empty() ? nullptr : context_stack.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *device = static_cast<CUdevice>(context_stack.back() - primary_contexts.data());
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *least = 0;
  *greatest = kHighestPriority;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  auto* const free = std::ranges::find(streams, nullptr, &CUstream_st::context);
  if (free == streams.end()) return CUDA_ERROR_OUT_OF_MEMORY;
  *free = {context_stack.back(), flags, std::clamp(priority, kHighestPriority, 0)};
  *stream = free;
  ++streams_made;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream stream, int* priority) {
  if (stream->context == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  *priority = stream->priority;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
  if (stream->context == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  *flags = stream->flags;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  if (stream->context == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  stream->context = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream /*stream*/) {
  return context_stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : context_stack.back()->error.load();
}

CUresult cuStreamSynchronize(CUstream stream) { return cuStreamQuery(stream); }

CUresult cuCtxSynchronize() {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  ++synchronisations;
  return CUDA_SUCCESS;
}

// As with the driver, a new block is not cleared.
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (size > kLargestBlock) return CUDA_ERROR_OUT_OF_MEMORY;
  std::vector<char> block(size, '?');
  *address = reinterpret_cast<CUdeviceptr>(block.data());
  blocks[*address] = std::move(block);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  return blocks.erase(address) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream /*on*/) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  const auto block = blocks.find(address);
  if (block == blocks.end() || size > block->second.size()) return CUDA_ERROR_INVALID_VALUE;
  std::memset(block->second.data(), value, size);
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
