// The stand-in NVML's MIG instances, by the rules of an H100 of 80 GB.
#include <algorithm>
#include <array>
#include <csignal>
#include <random>

#include "nvml_machine.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
using namespace stand_in;

namespace {

struct Shape {
  unsigned index;
  unsigned id;
  const char* name;
  unsigned compute;
  unsigned size;
  unsigned starts;
  unsigned most;
  unsigned mib;

  unsigned slices_at(unsigned start) const { return ((1U << size) - 1) << start; }
};

constexpr auto kShapes = std::to_array<Shape>({
    {NVML_GPU_INSTANCE_PROFILE_1_SLICE, 19, "MIG 1g.10gb", 1, 1, 0b111'1111, 7, 9984},
    {NVML_GPU_INSTANCE_PROFILE_2_SLICE, 14, "MIG 2g.20gb", 2, 2, 0b001'0101, 3, 20'096},
    {NVML_GPU_INSTANCE_PROFILE_3_SLICE, 9, "MIG 3g.40gb", 3, 4, 0b001'0001, 2, 40'448},
    {NVML_GPU_INSTANCE_PROFILE_4_SLICE, 5, "MIG 4g.40gb", 4, 4, 0b000'0001, 1, 40'448},
    {NVML_GPU_INSTANCE_PROFILE_7_SLICE, 0, "MIG 7g.80gb", 7, 8, 0b000'0001, 1, 81'152},
    {NVML_GPU_INSTANCE_PROFILE_1_SLICE_REV1, 20, "MIG 1g.10gb+me", 1, 1, 0b111'1111, 1, 9984},
    {NVML_GPU_INSTANCE_PROFILE_1_SLICE_REV2, 15, "MIG 1g.20gb", 1, 2, 0b101'0101, 4, 20'096},
});

// The slices of each compute instance profile, whose id is its index.
constexpr auto kComputeSlices = std::to_array<unsigned>({1, 2, 3, 4, 7});

const Shape& shape_of(const Line& instance) {
  return *std::ranges::find(kShapes, number_of(instance, "profile"), &Shape::id);
}

template <typename Use>
nvmlReturn_t with_shape(nvmlDevice_t device, unsigned Shape::* key, unsigned value, Use use) {
  const auto* shape = std::ranges::find(kShapes, value, key);
  if (shape == kShapes.end()) return NVML_ERROR_NOT_SUPPORTED;
  return with(device, "mig", [&](Line& card) {
    return card["mig"] == "on" ? use(card, *shape) : NVML_ERROR_NOT_SUPPORTED;
  });
}

void replace(const std::optional<Line>& before, const std::optional<Line>& after) {
  std::vector<Line> state = read_state();
  if (before) std::erase(state, *before);
  if (after) state.push_back(*after);
  write_state(state);
}

std::string fresh_uuid() {
  std::string uuid = "MIG-xxxxxxxx-xxxx-5xxx-8xxx-xxxxxxxxxxxx";
  std::random_device random;
  for (char& letter : uuid) {
    if (letter == 'x') letter = "0123456789abcdef"[random() % 16];
  }
  return uuid;
}

}  // namespace

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  return with(device, "mig", [&](Line& card) {
    *current = *pending = card["mig"] == "on" ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned index,
                                                  nvmlGpuInstanceProfileInfo_v2_t* info) {
  if (info->version != nvmlGpuInstanceProfileInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  if (index >= NVML_GPU_INSTANCE_PROFILE_COUNT) return NVML_ERROR_INVALID_ARGUMENT;
  return with_shape(device, &Shape::index, index, [&](const Line&, const Shape& shape) {
    info->id = shape.id;
    info->sliceCount = shape.compute;
    info->instanceCount = shape.most;
    info->memorySizeMB = shape.mib;
    return copy(shape.name, info->name, sizeof info->name);
  });
}

nvmlReturn_t nvmlDeviceGetGpuInstancePossiblePlacements_v2(nvmlDevice_t device, unsigned id,
                                                           nvmlGpuInstancePlacement_t* places,
                                                           unsigned* count) {
  return with_shape(device, &Shape::id, id, [&](const Line&, const Shape& shape) {
    *count = 0;
    for (unsigned start = 0; start < 8; ++start) {
      if ((shape.starts >> start & 1U) != 0) places[(*count)++] = {start, shape.size};
    }
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t device, unsigned id, nvmlGpuInstance_t* handles,
                                       unsigned* count) {
  return with_shape(device, &Shape::id, id, [&](const Line& card, const Shape&) {
    *count = 0;
    for (const Line& line : instances_on(card)) {
      if (number_of(line, "profile") != id) continue;
      handles[(*count)++] = handle_of<nvmlGpuInstance_t>(index_of(device), number_of(line, "gi"));
    }
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t device, unsigned id,
                                                      const nvmlGpuInstancePlacement_t* place,
                                                      nvmlGpuInstance_t* handle) {
  return with_shape(device, &Shape::id, id, [&](const Line& card, const Shape& shape) {
    if (const nvmlReturn_t status = failure(card, "cut")) return status;
    if (place->size != shape.size || place->start > 7 || (shape.starts >> place->start & 1U) == 0) {
      return NVML_ERROR_INVALID_ARGUMENT;
    }
    unsigned taken = 0;
    unsigned alike = 0;
    unsigned ids = 1;
    for (const Line& line : instances_on(card)) {
      taken |= shape_of(line).slices_at(number_of(line, "start"));
      alike += number_of(line, "profile") == id ? 1 : 0;
      ids |= 1U << number_of(line, "gi");
    }
    if ((taken & shape.slices_at(place->start)) != 0 || alike == shape.most) {
      return NVML_ERROR_INSUFFICIENT_RESOURCES;
    }
    const unsigned made = std::countr_one(ids);
    replace({}, Line{{"card", card.at("uuid")},
                     {"gi", std::to_string(made)},
                     {"profile", std::to_string(id)},
                     {"start", std::to_string(place->start)}});
    *handle = handle_of<nvmlGpuInstance_t>(index_of(device), made);
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetGpuInstanceById(nvmlDevice_t device, unsigned id,
                                          nvmlGpuInstance_t* handle) {
  *handle = handle_of<nvmlGpuInstance_t>(index_of(device), id);
  return line_of(*handle) ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t handle, nvmlGpuInstanceInfo_t* info) {
  return with(handle, "gi", [&](const Line& line) {
    *info = {handle_of(index_of(handle)),
             instance_of(handle),
             shape_of(line).id,
             {number_of(line, "start"), shape_of(line).size}};
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlGpuInstanceDestroy(nvmlGpuInstance_t handle) {
  return with(handle, "gi", [&](const Line& line) {
    if (line.contains("uuid")) return NVML_ERROR_IN_USE;
    replace(line, {});
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfo(nvmlGpuInstance_t handle, unsigned index,
                                                          unsigned /*engines*/,
                                                          nvmlComputeInstanceProfileInfo_t* info) {
  return with(handle, "gi", [&](const Line& line) {
    if (index >= kComputeSlices.size() || kComputeSlices[index] > shape_of(line).compute) {
      return NVML_ERROR_NOT_SUPPORTED;
    }
    *info = {};
    info->id = index;
    info->sliceCount = kComputeSlices[index];
    return NVML_SUCCESS;
  });
}

// Only one that fills its GPU instance can be made here.
nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t handle, unsigned id,
                                                  nvmlComputeInstance_t* made) {
  return with(handle, "gi", [&](const Line& line) {
    const Line card = line_of(handle_of(index_of(handle))).value();
    if (value_of(card, "complete") == "crash") std::raise(SIGKILL);
    if (const nvmlReturn_t status = failure(card, "complete")) return status;
    if (line.contains("uuid")) return NVML_ERROR_INSUFFICIENT_RESOURCES;
    if (kComputeSlices.at(id) != shape_of(line).compute) return NVML_ERROR_INVALID_ARGUMENT;
    Line complete = line;
    complete["uuid"] = fresh_uuid();
    replace(line, complete);
    *made = reinterpret_cast<nvmlComputeInstance_t>(handle);
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstances(nvmlGpuInstance_t handle, unsigned id,
                                                nvmlComputeInstance_t* inside, unsigned* count) {
  return with(handle, "gi", [&](const Line& line) {
    *count = line.contains("uuid") && kComputeSlices.at(id) == shape_of(line).compute ? 1 : 0;
    *inside = reinterpret_cast<nvmlComputeInstance_t>(handle);
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlComputeInstanceDestroy(nvmlComputeInstance_t handle) {
  return with(handle, "uuid", [&](const Line& line) {
    if (!processes_on(line).empty()) return NVML_ERROR_IN_USE;
    Line bare = line;
    bare.erase("uuid");
    replace(line, bare);
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned* id) {
  return get_number(device, "gi", id);
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned* id) {
  *id = 0;
  return with(device, "gi", [](const Line&) { return NVML_SUCCESS; });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
