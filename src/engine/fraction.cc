#include "engine/fraction.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "config/names.h"

namespace rateio::engine {
namespace {

constexpr int64_t kMostUnits = int64_t{1} << 30;

std::optional<Bytes> count_of_units(std::string_view digits, Bytes unit) {
  const std::optional<int64_t> count = config::parse_digits(trim(digits));
  if (!count || *count < 1 || *count > kMostUnits) return std::nullopt;
  return Bytes{static_cast<uint64_t>(*count) * unit.count};
}

// "4G" or "512MB", in lower case. MPS means powers of two.
std::optional<Bytes> read_mps_size(std::string_view text) {
  if (text.ends_with('b')) text.remove_suffix(1);
  if (!text.ends_with('m') && !text.ends_with('g')) return std::nullopt;
  return count_of_units(text.substr(0, text.size() - 1), mebibytes(text.ends_with('g') ? 1024 : 1));
}

}  // namespace

FractionLimits FractionLimits::of_this_process() {
  return {config::environment_variable("RATEIO_GPU_MEMORY_MIB"),
          config::environment_variable("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")};
}

Result<Bytes> memory_within(const FractionLimits& limits, const device::Card& card) {
  Bytes memory = card.memory;
  if (!limits.mib.empty()) {
    const std::optional<Bytes> granted = count_of_units(limits.mib, mebibytes(1));
    if (!granted) {
      return fail(Code::kInvalid, "RATEIO_GPU_MEMORY_MIB must be a whole number above 0, not {}",
                  quote(limits.mib));
    }
    memory = std::min(memory, *granted);
  }
  const std::string list = lower(limits.mps);
  for (const auto part : std::views::split(list, ',')) {
    const std::string_view entry(part);
    const size_t equals = entry.find('=');
    const std::optional<Bytes> limit = equals == std::string_view::npos
                                           ? std::nullopt
                                           : read_mps_size(trim(entry.substr(equals + 1)));
    if (!limit) {
      return fail(Code::kInvalid,
                  "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT must be a list such as 0=4G,1=512M, not {}",
                  quote(limits.mps));
    }
    const std::string_view name = trim(entry.substr(0, equals));
    const bool is_its_uuid = (name.starts_with("gpu-") || name.starts_with("mig-")) &&
                             card.uuid.starts_with(name.substr(4));
    if (is_its_uuid || name == std::to_string(card.index)) memory = std::min(memory, *limit);
  }
  return memory;
}

std::optional<Bytes> used_within(Bytes own, const device::CardReading& reading) {
  if (!reading.used || !reading.free) return reading.used;
  // CUDA and NVML differ a little on the size of a whole card.
  if ((*reading.used + *reading.free).count <= own.count + own.count / 32) return reading.used;
  return own - std::min(own, *reading.free);
}

}  // namespace rateio::engine
