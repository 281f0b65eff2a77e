#include "engine/triton/migration.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "backend/onnx/session.h"
#include "base/text.h"

namespace rateio::engine {
namespace {

constexpr size_t kMostModelsNamed = 10;

}  // namespace

bool is_preferred(const config::Preference& preference, const device::Device& device) {
  if (!preference.cores && !preference.cards) return true;
  if (!device.cuda_index) return preference.cores;
  return preference.cards &&
         (preference.gpus.empty() || std::ranges::contains(preference.gpus, *device.cuda_index));
}

std::vector<config::IgnoredField> list_ignored(const config::Model& model,
                                               std::span<const device::Device> devices,
                                               std::span<const DeviceId> permitted) {
  const config::TritonOptions& options = config::options_of(model);
  std::vector<config::IgnoredField> ignored = options.ignored;
  bool has_card = false;
  bool has_cores = false;
  bool is_elsewhere = false;
  for (const DeviceId id : permitted) {
    const device::Device& device = devices[index_of(id)];
    (device.cuda_index ? has_card : has_cores) = true;
    is_elsewhere = is_elsewhere || !is_preferred(options.preference, device);
  }
  if (is_elsewhere && model.devices.empty()) {
    ignored.emplace_back("instance_group.kind",
                         options.preference.cards
                             ? "no such card is there to use, so other devices serve instead"
                             : "no CPU device is there to use, so cards serve instead; add one "
                               "under devices in rateio.yaml");
  }
  const auto falls_back = [&](const char* field, std::string_view provider, bool has_device) {
    if (!backend::onnx::has_provider(provider)) {
      ignored.emplace_back(field, fmt::format("this ONNX Runtime has no {} provider, so its "
                                              "default one runs the model",
                                              provider));
    } else if (!has_device) {
      ignored.emplace_back(field, "the model has no device of that kind");
    }
  };
  if (options.tuning.tensorrt) falls_back("gpu_execution_accelerator", "TensorRT", has_card);
  if (options.tuning.openvino) falls_back("cpu_execution_accelerator", "OpenVINO", has_cores);
  return ignored;
}

void warn_of_ignored_fields(config::Config& config, std::span<const device::Device> devices,
                            const Permits& permits) {
  std::map<std::pair<std::string, std::string>, std::set<std::string>> models_by_field;
  for (size_t id = 0; id < config.models.size(); ++id) {
    const config::Model& model = config.models[id];
    if (model.is_part) continue;
    for (const auto& [field, why] : list_ignored(model, devices, permits.models[id])) {
      models_by_field[{field, why}].insert(quote(model.name));
    }
  }
  for (const auto& [ignored, names] : models_by_field) {
    const size_t unnamed = names.size() - std::min(names.size(), kMostModelsNamed);
    config.warnings.push_back(fmt::format(
        "{} is ignored in the config.pbtxt of {}{}: {}", ignored.first,
        fmt::join(names | std::views::take(kMostModelsNamed), ", "),
        unnamed > 0 ? fmt::format(" and {} more, which rateio check lists", unnamed) : "",
        ignored.second));
  }
}

}  // namespace rateio::engine
