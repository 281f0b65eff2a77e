// Ids of their own types. Those of tenants, models, devices and lanes are indexes from 0 that keep
// their meaning for the life of the process; those of requests and runs are never reused.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

namespace rateio {

enum class TenantId : uint32_t {};
enum class ModelId : uint32_t {};    // One version of a model.
enum class WeightsId : uint32_t {};  // Models with the same file have the same.
enum class DeviceId : uint32_t {};
enum class LaneId : uint32_t {};
enum class RequestId : uint64_t {};
enum class RunId : uint64_t {};
// A worker process. engine/entries.h says whose.
enum class SandboxId : uint32_t {};

// One stream of tokens. A request to a language model has one for each prompt and choice.
struct SequenceId {
  RequestId request{};
  uint32_t index = 0;

  friend auto operator<=>(SequenceId, SequenceId) = default;
};

template <typename Id>
constexpr size_t index_of(Id id) {
  return static_cast<size_t>(id);
}

}  // namespace rateio
