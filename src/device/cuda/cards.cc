#include "device/cuda/cards.h"

#include <cuda.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <array>

#include "base/text.h"

namespace rateio::device {
namespace {

class Driver {
 public:
  explicit Driver(void* library) : library_(library) {}

  // `Function` is the type that cuda.h gives `symbol`.
  template <typename Function, typename... Args>
  Result<> call(const char* symbol, Args... args) const {
    const auto function = find<Function>(symbol);
    if (function == nullptr) {
      return fail(Code::kUnavailable, "the NVIDIA driver is too old: it has no {}", symbol);
    }
    const CUresult status = function(args...);
    if (status == CUDA_SUCCESS) return {};
    const char* reason = nullptr;
    if (const auto explain = find<decltype(cuGetErrorString)>("cuGetErrorString")) {
      explain(status, &reason);
    }
    return fail(Code::kUnavailable, "the NVIDIA driver's {} failed: {} (error {})", symbol,
                reason != nullptr ? reason : "unknown", static_cast<int>(status));
  }

 private:
  template <typename Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(dlsym(library_, symbol));
  }

  void* library_;
};

std::string format_uuid(const CUuuid& uuid) {
  std::string text;
  for (size_t i = 0; i < sizeof(uuid.bytes); ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

}  // namespace

Result<std::vector<Card>> list_cards(const char* driver_library) {
  // Never closed: the driver starts threads of its own.
  void* library = dlopen(driver_library, RTLD_NOW);
  if (library == nullptr)
    return fail(Code::kUnavailable, "there is no NVIDIA driver ({})", dlerror());
  const Driver driver(library);
  RATEIO_TRY(driver.call<decltype(cuInit)>("cuInit", 0U));
  int count = 0;
  RATEIO_TRY(driver.call<decltype(cuDeviceGetCount)>("cuDeviceGetCount", &count));

  std::vector<Card> cards;
  for (int index = 0; index < count; ++index) {
    CUdevice handle{};
    std::array<char, 256> product{};
    CUuuid uuid{};
    RATEIO_TRY(driver.call<decltype(cuDeviceGet)>("cuDeviceGet", &handle, index));
    RATEIO_TRY(driver.call<decltype(cuDeviceGetName)>(
        "cuDeviceGetName", product.data(), static_cast<int>(product.size() - 1), handle));
    // Only this version gives a MIG instance its own UUID rather than its card's.
    RATEIO_TRY(driver.call<decltype(cuDeviceGetUuid_v2)>("cuDeviceGetUuid_v2", &uuid, handle));
    cards.push_back({index, product.data(), format_uuid(uuid)});
  }
  return cards;
}

Result<Device> open_card(std::string name, std::string_view id, std::span<const Card> cards) {
  std::string wanted = lower(id);
  if (wanted.starts_with("gpu-") || wanted.starts_with("mig-")) wanted.erase(0, 4);
  std::string visible;
  for (const Card& card : cards) {
    if (wanted == card.uuid || wanted == std::to_string(card.index)) {
      return Device{std::move(name), card.product, card.index, {Device::Lane{}}};
    }
    visible += fmt::format("{}{} ({}, {})", visible.empty() ? "" : ", ", card.index, card.product,
                           card.uuid);
  }
  return fail(
      Code::kInvalid,
      "device {} names the card {}, but this process sees {}; CUDA_VISIBLE_DEVICES decides which",
      quote(name), quote(id), visible.empty() ? "none" : visible);
}

}  // namespace rateio::device
