#include "device/cuda/nvml.h"

#include <algorithm>

#include "base/text.h"
#include "device/cuda/nvml_call.h"

namespace rateio::device {
namespace {

using nvml::Text;

std::optional<ManagedCard> identify(void* library, nvmlDevice_t handle) {
  Text uuid{};
  if (RATEIO_NVML(library, nvmlDeviceGetUUID, handle, uuid.data(), uuid.size()) != NVML_SUCCESS) {
    return std::nullopt;
  }
  ManagedCard card{
      .uuid = uuid.data(), .board_uuid = uuid.data(), .handle = handle, .board = handle};
  if (Text name{};
      RATEIO_NVML(library, nvmlDeviceGetName, handle, name.data(), name.size()) == NVML_SUCCESS) {
    card.product = name.data();
  }
  return card;
}

void add_instances(void* library, const ManagedCard& board, std::vector<ManagedCard>& cards) {
  unsigned slots = 0;
  if (RATEIO_NVML(library, nvmlDeviceGetMaxMigDeviceCount, board.handle, &slots) != NVML_SUCCESS) {
    return;
  }
  for (unsigned slot = 0; slot < slots; ++slot) {
    // Any slot may be empty.
    nvmlDevice_t handle{};
    if (RATEIO_NVML(library, nvmlDeviceGetMigDeviceHandleByIndex, board.handle, slot, &handle) !=
        NVML_SUCCESS) {
      continue;
    }
    if (std::optional<ManagedCard> instance = identify(library, handle)) {
      instance->kind = CardKind::kMig;
      instance->board = board.handle;
      instance->board_uuid = board.uuid;
      cards.push_back(*std::move(instance));
    }
  }
}

// Whether a call succeeded. Other errors than these two cost only that figure: a container that
// has lost its right to the device's files gets them, while its CUDA context goes on working.
bool succeeded(nvmlReturn_t status, CardReading& reading) {
  if (status == NVML_ERROR_GPU_IS_LOST) reading.lost = "it has fallen off the bus";
  if (status == NVML_ERROR_RESET_REQUIRED) reading.lost = "it must be reset";
  return status == NVML_SUCCESS;
}

void read_memory(void* library, nvmlDevice_t handle, CardReading& reading) {
  // Not from `used`, of which nvml.h says in one place that it includes what is reserved.
  const auto take = [&](const auto& memory, uint64_t reserved) {
    const uint64_t taken = memory.total - std::min(memory.total, memory.free);
    reading.used = Bytes{taken - std::min(taken, reserved)};
    reading.free = Bytes{memory.free};
  };
  if (nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
      succeeded(RATEIO_NVML(library, nvmlDeviceGetMemoryInfo_v2, handle, &memory), reading)) {
    take(memory, memory.reserved);
  } else if (nvmlMemory_t old{};
             succeeded(RATEIO_NVML(library, nvmlDeviceGetMemoryInfo, handle, &old), reading)) {
    take(old, 0);
  }
}

// The handle of an instance that has been destroyed is refused, or given to the next one.
void check_instance(void* library, const ManagedCard& card, CardReading& reading) {
  Text uuid{};
  const auto status =
      RATEIO_NVML(library, nvmlDeviceGetUUID, card.handle, uuid.data(), uuid.size());
  if (succeeded(status, reading)
          ? card.uuid != uuid.data()
          : status == NVML_ERROR_INVALID_ARGUMENT || status == NVML_ERROR_NOT_FOUND) {
    reading.lost = "its MIG instance has been destroyed";
  }
}

// A card that has had a fatal fault may still answer every other call.
void check_recovery([[maybe_unused]] void* library, [[maybe_unused]] nvmlDevice_t board,
                    [[maybe_unused]] CardReading& reading) {
#ifdef NVML_FI_DEV_GET_GPU_RECOVERY_ACTION  // tests/gpu may be built with an older header.
  nvmlFieldValue_t field{.fieldId = NVML_FI_DEV_GET_GPU_RECOVERY_ACTION};
  if (!succeeded(RATEIO_NVML(library, nvmlDeviceGetFieldValues, board, 1, &field), reading) ||
      !succeeded(field.nvmlReturn, reading)) {
    return;
  }
  // The other actions ask for a drain, and let work go on meanwhile.
  if (field.value.uiVal == NVML_GPU_RECOVERY_ACTION_GPU_RESET) reading.lost = "it must be reset";
  if (field.value.uiVal == NVML_GPU_RECOVERY_ACTION_NODE_REBOOT) {
    reading.lost = "its machine must be rebooted";
  }
#endif
}

}  // namespace

std::string_view to_string(CardKind kind) {
  return std::array{"card", "mig", "vgpu"}[static_cast<size_t>(kind)];
}

Result<Nvml> Nvml::open(const char* library) {
  // Never closed, like the driver.
  void* loaded = dlopen(library, RTLD_NOW);
  if (loaded == nullptr) return fail(Code::kUnavailable, "there is no NVML ({})", dlerror());
  RATEIO_TRY(nvml::check(loaded, "start", RATEIO_NVML(loaded, nvmlInit_v2)));
  return Nvml({loaded, [](void* started) { RATEIO_NVML(started, nvmlShutdown); }});
}

std::optional<std::string> Nvml::driver_version() const {
  Text version{};
  const auto status =
      RATEIO_NVML(library_.get(), nvmlSystemGetDriverVersion, version.data(), version.size());
  if (status != NVML_SUCCESS) return std::nullopt;
  return version.data();
}

Result<std::vector<ManagedCard>> Nvml::list() const {
  void* library = library_.get();
  unsigned count = 0;
  RATEIO_TRY(
      nvml::check(library, "count cards", RATEIO_NVML(library, nvmlDeviceGetCount_v2, &count)));
  std::vector<ManagedCard> cards;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t handle{};
    if (RATEIO_NVML(library, nvmlDeviceGetHandleByIndex_v2, index, &handle) != NVML_SUCCESS)
      continue;
    std::optional<ManagedCard> card = identify(library, handle);
    if (!card) continue;
    if (nvmlGpuVirtualizationMode_t mode{};
        RATEIO_NVML(library, nvmlDeviceGetVirtualizationMode, handle, &mode) == NVML_SUCCESS &&
        mode == NVML_GPU_VIRTUALIZATION_MODE_VGPU) {
      card->kind = CardKind::kVgpu;
    }
    cards.push_back(*card);
    add_instances(library, *card, cards);
  }
  return cards;
}

CardReading Nvml::read(const ManagedCard& card) const {
  void* library = library_.get();
  CardReading reading;
  if (card.kind == CardKind::kMig) check_instance(library, card, reading);
  check_recovery(library, card.board, reading);
  // Never the board's: that adds up all its instances, and takes privileges.
  read_memory(library, card.handle, reading);
  if (nvmlUtilization_t rates{}; succeeded(
          RATEIO_NVML(library, nvmlDeviceGetUtilizationRates, card.handle, &rates), reading)) {
    reading.utilisation = rates.gpu / 100.0;
  }
  if (unsigned milliwatts = 0;
      succeeded(RATEIO_NVML(library, nvmlDeviceGetPowerUsage, card.board, &milliwatts), reading)) {
    reading.watts = milliwatts / 1000.0;
  }
  if (unsigned milliwatts = 0;
      succeeded(RATEIO_NVML(library, nvmlDeviceGetPowerManagementLimit, card.board, &milliwatts),
                reading)) {
    reading.most_watts = milliwatts / 1000.0;
  }
  if (unsigned long long millijoules = 0;
      succeeded(RATEIO_NVML(library, nvmlDeviceGetTotalEnergyConsumption, card.board, &millijoules),
                reading)) {
    reading.joules = static_cast<double>(millijoules) / 1000;
  }
  return reading.lost ? CardReading{.lost = reading.lost} : reading;
}

const ManagedCard* find_by_uuid(const std::vector<ManagedCard>& cards, std::string_view uuid) {
  for (const ManagedCard& card : cards) {
    const std::string_view whole = card.uuid;
    if (equal_ignoring_case(whole.substr(whole.find('-') + 1), uuid)) return &card;
  }
  return nullptr;
}

}  // namespace rateio::device
