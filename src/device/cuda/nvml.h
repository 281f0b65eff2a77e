#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

// NOLINTNEXTLINE(readability-identifier-naming): NVML's handle
struct nvmlDevice_st;

namespace rateio::device {

enum class CardKind { kWhole, kMig, kVgpu };

// "card", "mig" or "vgpu".
std::string_view to_string(CardKind kind);

// A card, a MIG instance or a vGPU, as NVML shows it: whatever CUDA_VISIBLE_DEVICES says, and in
// another order than CUDA's.
struct ManagedCard {
  CardKind kind = CardKind::kWhole;
  std::string product;
  // As nvidia-smi prints it: "GPU-..." or "MIG-...".
  std::string uuid;
  // That of a MIG instance's card, and otherwise its own.
  std::string board_uuid;
  // Good while the Nvml that listed it lives.
  nvmlDevice_st* handle = nullptr;
  nvmlDevice_st* board = nullptr;
};

// A figure that the card or the driver does not give is absent.
struct CardReading {
  // By all processes. What the driver keeps for itself is in neither, except that a driver before
  // release 510 counts it as used.
  std::optional<Bytes> used;
  std::optional<Bytes> free;
  // The part of the last second or less in which any kernel ran, from 0 to 1.
  std::optional<double> utilisation;
  // All are the whole board's, also for a part of one. Energy counts from the driver's start.
  std::optional<double> watts;
  std::optional<double> most_watts;
  std::optional<double> joules;
  // Why it can no longer be used. There are then no figures.
  std::optional<std::string> lost;
};

// The driver's management library, found at run time. Safe from any thread. A call can take
// milliseconds, so keep it off a request's way.
class Nvml {
 public:
  // Fails, saying why, where it is absent or cannot start.
  static Result<Nvml> open(const char* library = "libnvidia-ml.so.1");

  // "580.126.09".
  std::optional<std::string> driver_version() const;

  // Each card and then its MIG instances, less those that are lost or barred to this process.
  Result<std::vector<ManagedCard>> list() const;

  CardReading read(const ManagedCard& card) const;

 private:
  explicit Nvml(std::shared_ptr<void> library) : library_(std::move(library)) {}

  // Its last owner shuts it down.
  std::shared_ptr<void> library_;
};

// The one of `cards` that has a Card's `uuid`, or null.
const ManagedCard* find_by_uuid(const std::vector<ManagedCard>& cards, std::string_view uuid);

}  // namespace rateio::device
