// A stand-in for the NVIDIA driver, written against its header. STAND_IN_CARDS says how many cards
// it has; without it, it fails to start as a driver with no card does.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <string>

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned /*flags*/) {
  return std::getenv("STAND_IN_CARDS") != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "no CUDA-capable device is detected";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  const char* cards = std::getenv("STAND_IN_CARDS");
  if (cards == nullptr) return CUDA_ERROR_NOT_INITIALIZED;
  *count = std::stoi(cards);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::snprintf(name, size, "Stand-in card %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  for (int i = 0; i < 16; ++i) uuid->bytes[i] = static_cast<char>(0xA0 + 16 * device + i);
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
