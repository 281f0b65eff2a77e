#include "engine/sandbox/vetting.h"

#include <algorithm>

#include "base/text.h"
#include "config/triton_config.h"
#include "engine/padding_plan.h"
#include "engine/sandbox/terms.h"

namespace rateio::engine::sandbox {
namespace {

constexpr size_t kLongestText = 2000;
constexpr size_t kMostTensors = 16'384;
constexpr size_t kLongestTensorName = 4096;
constexpr size_t kMostMeasurements = 64;
// Beyond any device, and far from overflowing a sum.
constexpr Bytes kMostWorkingMemory{uint64_t{1} << 46};

std::unexpected<Error> wrong(std::string_view what) { return fail(Code::kInternal, "{}", what); }

void tame(Error& error) {
  // The others would tell the client something about its key, its quota or the device's load.
  constexpr std::array kAllowed{Code::kInvalid,     Code::kNotFound,    Code::kTooLarge,
                                Code::kUnsupported, Code::kUnavailable, Code::kCancelled};
  error = {std::ranges::contains(kAllowed, error.code) ? error.code : Code::kInternal,
           tamed(error.message)};
}

bool is_sound(const TensorSpec& spec) {
  return !spec.name.empty() && spec.name.size() <= kLongestTensorName &&
         spec.type >= DataType::kBool && spec.type <= DataType::kBf16 &&
         spec.shape.size() <= kMaxRank && (!spec.any_shape || spec.shape.empty()) &&
         std::ranges::all_of(spec.shape, [](int64_t size) { return size >= kDynamic; });
}

Result<> vet(ServedModel& served, const config::Model& settings) {
  for (const auto* specs : {&served.signature.inputs, &served.signature.outputs}) {
    if (specs->size() > kMostTensors || !std::ranges::all_of(*specs, is_sound)) {
      return wrong("a signature that no model has");
    }
  }
  if (served.max_batch == 0) return wrong("a batch size of 0");
  served.max_batch = std::min(served.max_batch, settings.max_batch.value_or(config::kLargestBatch));
  for (auto* reason : {&served.unbatched_because, &served.unpadded_because}) {
    if (*reason) *reason = tamed(**reason);
  }
  if (!served.padding) return {};
  // The server applies these rules to requests, so it works them out for itself.
  if (!settings.padding) return wrong("padding that nobody asked for");
  Result<backend::Padding> padding = plan_padding(*settings.padding, served.signature);
  if (!padding) return wrong("padding that does not fit the model");
  served.padding = *std::move(padding);
  return {};
}

void clamp(pool::Footprint& footprint, Bytes most) {
  footprint.weights = std::min(footprint.weights, most);
  footprint.parked = std::min(footprint.parked, most);
  footprint.load_peak = std::min(footprint.load_peak, Bytes{kLoadGrowth * most.count});
  footprint.reload_time = std::clamp<Duration>(footprint.reload_time, {}, std::chrono::hours(1));
  footprint.working.resize(std::min(footprint.working.size(), kMostMeasurements));
  for (pool::Footprint::Working& working : footprint.working) {
    working = {std::max(working.rows, 1U), std::clamp<uint64_t>(working.row_size, 1, kMaxElements),
               std::min(working.bytes, kMostWorkingMemory)};
  }
}

}  // namespace

std::string tamed(std::string_view text) {
  return printable(text.substr(0, kLongestText)) + (text.size() > kLongestText ? "..." : "");
}

Result<> vet(LoadReport& report, const config::Model& settings, Bytes most) {
  if (report.from < LoadedFrom::kFile || report.from > LoadedFrom::kSharedWeights) {
    return wrong("a load from nowhere");
  }
  clamp(report.footprint, most);
  if (report.served) {
    report.out_of_memory = false;
    return vet(*report.served, settings);
  }
  tame(report.served.error());
  return {};
}

Result<> vet(RunReport& report, std::span<const TensorSpec> outputs, size_t members) {
  report.working_memory = std::min(report.working_memory, kMostWorkingMemory);
  // The other mishaps are for the server to declare.
  if (report.outputs || report.mishap != RunReport::Mishap::kOutOfMemory) {
    report.mishap = RunReport::Mishap::kNone;
  }
  if (!report.outputs) {
    tame(report.outputs.error());
    return {};
  }
  if (report.outputs->size() != members) return wrong("the wrong number of answers for a run");
  const auto matches = [](const Tensor& tensor, const TensorSpec& spec) {
    return tensor.name == spec.name && tensor.type == spec.type;
  };
  for (const backend::Tensors& member : *report.outputs) {
    if (!std::ranges::equal(member, outputs, matches)) return wrong("outputs that its model lacks");
    for (const Tensor& tensor : member) {
      // A model can give these by itself, so it is the run that fails and not the worker.
      if (!make_tensor({}, tensor.type, tensor.shape, tensor.data)) {
        report.outputs =
            fail(Code::kInternal, "the data of output {} does not fit its shape and type",
                 quote(tensor.name));
        return {};
      }
    }
  }
  return {};
}

}  // namespace rateio::engine::sandbox
