// The part of Boards that reads, cuts and removes MIG instances.
#include <algorithm>

#include "device/cuda/boards.h"
#include "device/cuda/nvml_call.h"

namespace rateio::device {
namespace {

// The calls that list places and instances take no size. No card has a quarter as many.
constexpr size_t kRoom = 64;
// A driver may be newer than our header, and refuses an index that it does not know.
constexpr unsigned kProfileIndexes = 32;

bool is_absent(nvmlReturn_t status) {
  return status == NVML_ERROR_NOT_SUPPORTED || status == NVML_ERROR_INVALID_ARGUMENT;
}

// Returns false where the driver failed to say.
bool add_profile(void* library, unsigned index, Board& board) {
  nvmlGpuInstanceProfileInfo_v2_t info{.version = nvmlGpuInstanceProfileInfo_v2};
  const nvmlReturn_t status =
      RATEIO_NVML(library, nvmlDeviceGetGpuInstanceProfileInfoV, board.card.handle, index, &info);
  if (status != NVML_SUCCESS) return is_absent(status);
  std::array<nvmlGpuInstancePlacement_t, kRoom> places{};
  unsigned count = kRoom;
  const nvmlReturn_t placed = RATEIO_NVML(library, nvmlDeviceGetGpuInstancePossiblePlacements_v2,
                                          board.card.handle, info.id, places.data(), &count);
  if (placed != NVML_SUCCESS) return is_absent(placed);
  std::string_view name = info.name;
  if (name.starts_with("MIG ")) name.remove_prefix(4);
  InstanceProfile profile{std::string(name), info.id, info.sliceCount,
                          places[0].size,    0,       static_cast<uint32_t>(info.memorySizeMB)};
  for (unsigned i = 0; i < count; ++i) profile.starts |= 1U << (places.at(i).start % 32);
  if (count > 0) board.profiles.push_back(profile);
  return true;
}

bool add_gpu_instances(void* library, const InstanceProfile& profile, Board& board) {
  std::array<nvmlGpuInstance_t, kRoom> handles{};
  unsigned count = 0;
  if (RATEIO_NVML(library, nvmlDeviceGetGpuInstances, board.card.handle, profile.id, handles.data(),
                  &count) != NVML_SUCCESS) {
    return false;
  }
  for (unsigned i = 0; i < count; ++i) {
    nvmlGpuInstanceInfo_t info{};
    if (RATEIO_NVML(library, nvmlGpuInstanceGetInfo, handles.at(i), &info) != NVML_SUCCESS) {
      return false;
    }
    board.instances.push_back({info.id, profile.name, info.placement.start, info.placement.size});
  }
  return true;
}

Result<nvmlGpuInstance_t> find_instance(void* library, const Board& board, uint32_t id) {
  nvmlGpuInstance_t handle{};
  RATEIO_TRY(nvml::check(
      library, "find the GPU instance",
      RATEIO_NVML(library, nvmlDeviceGetGpuInstanceById, board.card.handle, id, &handle)));
  return handle;
}

std::vector<nvmlComputeInstanceProfileInfo_t> compute_profiles(void* library,
                                                               nvmlGpuInstance_t instance) {
  std::vector<nvmlComputeInstanceProfileInfo_t> profiles;
  for (unsigned index = 0; index < NVML_COMPUTE_INSTANCE_PROFILE_COUNT; ++index) {
    if (nvmlComputeInstanceProfileInfo_t info{};
        RATEIO_NVML(library, nvmlGpuInstanceGetComputeInstanceProfileInfo, instance, index,
                    NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED, &info) == NVML_SUCCESS) {
      profiles.push_back(info);
    }
  }
  return profiles;
}

}  // namespace

void Boards::read_instances(Board& board, const std::vector<ManagedCard>& devices) const {
  for (unsigned index = 0; index < kProfileIndexes; ++index) {
    board.knows_instances &= add_profile(library_, index, board);
  }
  for (const InstanceProfile& profile : board.profiles) {
    board.knows_instances &= add_gpu_instances(library_, profile, board);
  }
  for (const ManagedCard& device : devices) {
    if (device.kind != CardKind::kMig || device.board != board.card.handle) continue;
    unsigned id = 0;
    unsigned compute_id = 0;
    if (RATEIO_NVML(library_, nvmlDeviceGetGpuInstanceId, device.handle, &id) != NVML_SUCCESS ||
        RATEIO_NVML(library_, nvmlDeviceGetComputeInstanceId, device.handle, &compute_id) !=
            NVML_SUCCESS) {
      board.knows_instances = false;
      continue;
    }
    const auto instance = std::ranges::find(board.instances, id, &MigInstance::id);
    if (instance == board.instances.end() || !instance->uuid.empty()) continue;
    instance->uuid = device.uuid;
    instance->compute_id = compute_id;
  }
}

Result<uint32_t> Boards::cut(const Board& board, const InstanceProfile& profile,
                             uint32_t start) const {
  const nvmlGpuInstancePlacement_t place{start, profile.memory_slices};
  nvmlGpuInstance_t handle{};
  RATEIO_TRY(nvml::check(library_, "create the GPU instance",
                         RATEIO_NVML(library_, nvmlDeviceCreateGpuInstanceWithPlacement,
                                     board.card.handle, profile.id, &place, &handle)));
  nvmlGpuInstanceInfo_t info{};
  RATEIO_TRY(nvml::check(library_, "describe the GPU instance",
                         RATEIO_NVML(library_, nvmlGpuInstanceGetInfo, handle, &info)));
  return info.id;
}

Result<> Boards::complete(const Board& board, uint32_t instance) const {
  nvmlGpuInstance_t handle = RATEIO_TRY(find_instance(library_, board, instance));
  const auto profiles = compute_profiles(library_, handle);
  if (profiles.empty()) return fail(Code::kUnavailable, "NVML offers no compute instance in it");
  const auto largest = std::ranges::max(profiles, {}, [](const auto& profile) {
    return std::pair(profile.sliceCount, profile.multiprocessorCount);
  });
  nvmlComputeInstance_t made{};
  return nvml::check(
      library_, "create the compute instance",
      RATEIO_NVML(library_, nvmlGpuInstanceCreateComputeInstance, handle, largest.id, &made));
}

Result<> Boards::remove(const Board& board, uint32_t instance) const {
  nvmlGpuInstance_t handle = RATEIO_TRY(find_instance(library_, board, instance));
  for (const nvmlComputeInstanceProfileInfo_t& profile : compute_profiles(library_, handle)) {
    std::array<nvmlComputeInstance_t, kRoom> inside{};
    unsigned count = 0;
    RATEIO_NVML(library_, nvmlGpuInstanceGetComputeInstances, handle, profile.id, inside.data(),
                &count);
    for (unsigned i = 0; i < count; ++i) {
      RATEIO_TRY(nvml::check(library_, "destroy the compute instance",
                             RATEIO_NVML(library_, nvmlComputeInstanceDestroy, inside.at(i))));
    }
  }
  return nvml::check(library_, "destroy the GPU instance",
                     RATEIO_NVML(library_, nvmlGpuInstanceDestroy, handle));
}

}  // namespace rateio::device
