#include "device/cuda/stream.h"

#include <tuple>

#include "device/cuda/driver.h"

namespace rateio::device {
namespace {

// Does `work` with `context` current, and leaves the thread's context as it was.
template <typename Work>
Result<> within(const Driver& driver, CUcontext context, Work work) {
  RATEIO_TRY(driver.call<decltype(cuCtxPushCurrent_v2)>("cuCtxPushCurrent_v2", context));
  Result<> result = work();
  std::ignore = driver.call<decltype(cuCtxPopCurrent_v2)>("cuCtxPopCurrent_v2", &context);
  return result;
}

}  // namespace

Result<std::shared_ptr<void>> open_priority_stream(int cuda_index, const char* driver_library) {
  const Driver driver = RATEIO_TRY(Driver::open(driver_library));
  CUdevice card{};
  CUcontext context{};
  RATEIO_TRY(driver.call<decltype(cuDeviceGet)>("cuDeviceGet", &card, cuda_index));
  RATEIO_TRY(
      driver.call<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain", &context, card));
  const std::shared_ptr<void> retained(context, [driver, card](void*) {
    std::ignore =
        driver.call<decltype(cuDevicePrimaryCtxRelease_v2)>("cuDevicePrimaryCtxRelease_v2", card);
  });

  CUstream stream{};
  RATEIO_TRY(within(driver, context, [&]() -> Result<> {
    int lowest = 0;
    int highest = 0;
    RATEIO_TRY(driver.call<decltype(cuCtxGetStreamPriorityRange)>("cuCtxGetStreamPriorityRange",
                                                                  &lowest, &highest));
    // A blocking stream would wait for whatever any model puts on the default one.
    return driver.call<decltype(cuStreamCreateWithPriority)>("cuStreamCreateWithPriority", &stream,
                                                             CU_STREAM_NON_BLOCKING, highest);
  }));
  // The deleter holds the context, which must outlive its stream.
  return std::shared_ptr<void>(stream, [driver, context, retained](CUstream handle) {
    std::ignore = within(driver, context, [&] {
      return driver.call<decltype(cuStreamDestroy_v2)>("cuStreamDestroy_v2", handle);
    });
  });
}

}  // namespace rateio::device
