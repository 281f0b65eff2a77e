#include "device/cuda/context.h"

#include <algorithm>
#include <array>

#include "device/cuda/driver.h"

namespace rateio::device {
namespace {

// After each of these, cuda.h says that the context cannot be used again. They are numbers since
// some are newer than the oldest header.
constexpr auto kFatalErrors =
    std::to_array<int>({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911});

Result<Driver> system_driver() { return Driver::open("libcuda.so.1"); }

}  // namespace

OnCard::OnCard(std::optional<int> cuda_index) {
  if (!cuda_index) return;
  const Result<Driver> driver = system_driver();
  CUdevice card{};
  if (!driver || !driver->call<decltype(cuDeviceGet)>("cuDeviceGet", &card, *cuda_index)) return;
  CUcontext context{};
  status_ = driver->status_of<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain",
                                                                  &context, card);
  if (status_ != CUDA_SUCCESS) return;
  card_ = card;
  status_ = driver->status_of<decltype(cuCtxPushCurrent_v2)>("cuCtxPushCurrent_v2", context);
  is_current_ = status_ == CUDA_SUCCESS;
}

OnCard::~OnCard() {
  if (!card_) return;
  const Result<Driver> driver = system_driver();
  if (!driver) return;
  if (CUcontext popped{}; is_current_) {
    driver->status_of<decltype(cuCtxPopCurrent_v2)>("cuCtxPopCurrent_v2", &popped);
  }
  if (keeps_context_) return;
  driver->status_of<decltype(cuDevicePrimaryCtxRelease_v2)>("cuDevicePrimaryCtxRelease_v2", *card_);
}

std::optional<std::string> OnCard::fatal_error(int cuda_index) {
  const Result<Driver> driver = system_driver();
  CUdevice card{};
  unsigned flags = 0;
  int is_active = 0;
  if (!driver || !driver->call<decltype(cuDeviceGet)>("cuDeviceGet", &card, cuda_index) ||
      !driver->call<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState", card,
                                                          &flags, &is_active) ||
      is_active == 0) {
    return std::nullopt;
  }
  const OnCard entered(cuda_index);
  auto status = static_cast<CUresult>(entered.status_);
  if (entered.is_current_) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's name for the thread's own stream
    status = driver->status_of<decltype(cuStreamQuery)>("cuStreamQuery", CU_STREAM_PER_THREAD);
  }
  if (!std::ranges::contains(kFatalErrors, static_cast<int>(status))) return std::nullopt;
  return "CUDA has had a fatal error on it (" + std::string(driver->reason_for(status)) + ")";
}

}  // namespace rateio::device
