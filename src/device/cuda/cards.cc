#include "device/cuda/cards.h"

#include <fmt/format.h>

#include <array>

#include "base/text.h"
#include "device/cuda/driver.h"

namespace rateio::device {
namespace {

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
  const Driver driver = RATEIO_TRY(Driver::open(driver_library));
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
    size_t memory = 0;
    RATEIO_TRY(driver.call<decltype(cuDeviceTotalMem_v2)>("cuDeviceTotalMem_v2", &memory, handle));
    cards.push_back({index, product.data(), format_uuid(uuid), {memory}});
  }
  return cards;
}

Result<Device> open_card(std::string name, std::string_view id, std::span<const Card> cards) {
  std::string wanted = lower(id);
  if (wanted.starts_with("gpu-") || wanted.starts_with("mig-")) wanted.erase(0, 4);
  std::string visible;
  for (const Card& card : cards) {
    if (wanted == card.uuid || wanted == std::to_string(card.index)) {
      return Device{std::move(name), card.product, card.index, {Device::Lane{}}, card.memory};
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
