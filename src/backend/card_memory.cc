#include <map>
#include <mutex>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "backend/memory.h"
#include "device/cuda/driver.h"

namespace rateio::backend {
namespace {

using device::Driver;

// The driver packs small blocks together, and gives a larger one whole pages.
constexpr size_t kPage = size_t{2} << 20;

CUdeviceptr address_of(const Memory::Block& block) {
  return reinterpret_cast<CUdeviceptr>(block.data);
}

// It has a lock, which is safe because a card's seats all have normal priority.
class CardMemory final : public Memory {
 public:
  explicit CardMemory(int cuda_index) : cuda_index_(cuda_index) {}

 protected:
  Block* obtain(size_t size, bool lasting) override {
    if (lasting && size > kPage / 2) size = (size + kPage - 1) / kPage * kPage;
    CUdeviceptr address{};
    if (!on_card([&](const Driver& driver) {
          return driver.call<decltype(cuMemAlloc_v2)>("cuMemAlloc_v2", &address,
                                                      std::max<size_t>(size, 1));
        })) {
      return nullptr;
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers
    void* data = reinterpret_cast<void*>(address);
    std::unique_lock lock(mutex_);
    Block* block = &(blocks_[data] = {data, size});
    lock.unlock();
    // The driver does not clear what this process freed earlier.
    if (wipe(*block)) return block;
    discard(block);
    return nullptr;
  }

  void discard(Block* block) override {
    const CUdeviceptr address = address_of(*block);
    {
      const std::scoped_lock lock(mutex_);
      blocks_.erase(blocks_.find(block->data));
    }
    on_card([&](const Driver& driver) {
      return driver.call<decltype(cuMemFree_v2)>("cuMemFree_v2", address);
    });
  }

  // On the thread's own stream, which waits for no session's, and finished before any can use it.
  bool wipe(const Block& block) override {
    return on_card([&](const Driver& driver) -> Result<> {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's name for that stream
      auto* const stream = CU_STREAM_PER_THREAD;
      RATEIO_TRY(driver.call<decltype(cuMemsetD8Async)>("cuMemsetD8Async", address_of(block),
                                                        uint8_t{0}, block.size, stream));
      return driver.call<decltype(cuStreamSynchronize)>("cuStreamSynchronize", stream);
    });
  }

  Block* block_at(void* data) override {
    const std::scoped_lock lock(mutex_);
    return &blocks_.at(data);
  }

  void settle() override {
    on_card([](const Driver& driver) {
      return driver.call<decltype(cuCtxSynchronize)>("cuCtxSynchronize");
    });
  }

 private:
  // The primary context is the CUDA runtime's too. It is held for good, as blocks may be.
  Result<> open() {
    const std::scoped_lock lock(mutex_);
    if (driver_) return {};
    const Driver driver = RATEIO_TRY(Driver::open("libcuda.so.1"));
    CUdevice card{};
    RATEIO_TRY(driver.call<decltype(cuDeviceGet)>("cuDeviceGet", &card, cuda_index_));
    RATEIO_TRY(driver.call<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain",
                                                               &context_, card));
    driver_ = driver;
    return {};
  }

  template <typename Work>
  bool on_card(Work work) {
    if (!open() || !driver_->call<decltype(cuCtxPushCurrent_v2)>("cuCtxPushCurrent_v2", context_)) {
      return false;
    }
    const bool done = work(*driver_).has_value();
    CUcontext popped{};
    std::ignore = driver_->call<decltype(cuCtxPopCurrent_v2)>("cuCtxPopCurrent_v2", &popped);
    return done;
  }

  const int cuda_index_;
  std::mutex mutex_;
  std::optional<Driver> driver_;
  CUcontext context_{};
  std::unordered_map<void*, Block> blocks_;
};

}  // namespace

Memory& card_memory(int cuda_index) {
  static std::mutex mutex;
  static auto* const cards = new std::map<int, CardMemory>;
  const std::scoped_lock lock(mutex);
  return cards->try_emplace(cuda_index, cuda_index).first->second;
}

}  // namespace rateio::backend
