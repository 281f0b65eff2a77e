// The fields that say where a model runs, and how ONNX Runtime is set up for it.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "config/names.h"
#include "config/triton/fields.h"
#include "config/triton/provider_options.h"

namespace rateio::config {
namespace {

using inference::InstanceGroup;
using Options = std::vector<Tuning::Option>;

constexpr uint32_t kMostInstances = 1024;
// Triton's, for an ONNX model's group on cores that gives no count.
constexpr uint32_t kDefaultCountOnCores = 2;

constexpr std::string_view kMemoryIsPooled =
    "all models draw on one metered budget for each device; limit it with memory or quota.memory";
constexpr auto kMemoryParameters = std::to_array<std::string_view>(
    {"gpu_mem_limit", "arena_extend_strategy", "memory.enable_memory_arena_shrinkage",
     "session.use_device_allocator_for_initializers"});

template <typename Map>
auto in_order(const Map& map) {
  return std::map(map.begin(), map.end());
}

void set_option(Options& options, std::string key, std::string value) {
  std::erase_if(options, [&](const Tuning::Option& option) { return option.key == key; });
  options.push_back({std::move(key), std::move(value)});
}

class RuntimeReader {
 public:
  explicit RuntimeReader(const TritonReading& reading)
      : reading_(reading), tuning_(reading.options.tuning) {}

  void read() {
    const inference::ModelConfig& message = reading_.message;
    read_groups();
    if (!reading_.is_onnx()) {
      if (message.optimization().has_graph() ||
          message.optimization().has_execution_accelerators()) {
        reading_.ignore("optimization", "its graph level and accelerators are for ONNX models");
      }
      return;
    }
    const int level = message.optimization().graph().level();
    if (level == -1) tuning_.level = Tuning::Level::kBasic;
    if (level == 1) tuning_.level = Tuning::Level::kExtended;
    if (level == 2) tuning_.level = Tuning::Level::kNone;
    read_accelerators(message.optimization().execution_accelerators());
    for (const auto& [key, value] : in_order(message.parameters())) {
      reading_.ignore_if_bad("parameters." + printable(key),
                             read_parameter(key, value.string_value()));
    }
    if (gives_a_count_ && !reading_.options.most_cores) {
      reading_.ignore("instance_group.count",
                      "one copy of the weights serves every core, and a card runs one batch at a "
                      "time; with intra_op_thread_count it limits the cores");
    }
  }

 private:
  void read_groups() {
    const auto& groups = reading_.message.instance_group();
    if (reading_.is_ensemble() && !groups.empty()) {
      reading_.ignore("instance_group", "an ensemble runs where its steps do");
      return;
    }
    uint32_t total = 0;
    for (const InstanceGroup& group : groups) {
      if (group.passive()) continue;
      total = std::min<uint32_t>(total + std::max(group.count(), 1), INT32_MAX);
      add(group);
    }
    if (groups.empty()) on_cores_ = kDefaultCountOnCores;
    if (total > 0 && reading_.is_python()) reading_.file.instances = total;
    if (takes_any_card_) reading_.options.preference.gpus.clear();
    if (takes_anything_) reading_.options.preference = {};
  }

  void add(const InstanceGroup& group) {
    Preference& preference = reading_.options.preference;
    gives_a_count_ = gives_a_count_ || group.count() > 0;
    const bool is_on_cores = group.kind() == InstanceGroup::KIND_CPU;
    if (is_on_cores && group.gpus_size() > 0) {
      reading_.ignore("instance_group.gpus", "a group of KIND_CPU has none");
    } else if (group.kind() == InstanceGroup::KIND_GPU || group.gpus_size() > 0) {
      preference.cards = true;
      preference.gpus.insert(preference.gpus.end(), group.gpus().begin(), group.gpus().end());
      takes_any_card_ = takes_any_card_ || group.gpus().empty();
      return;
    }
    (is_on_cores ? preference.cores : takes_anything_) = true;
    const uint32_t count = group.count() > 0 ? group.count() : kDefaultCountOnCores;
    on_cores_ = std::min(on_cores_ + count, kMostInstances);
  }

  void read_accelerators(const inference::Optimization::Accelerators& accelerators) {
    for (const inference::Plugin& plugin : accelerators.gpu_execution_accelerator()) {
      if (plugin.name() == "tensorrt") {
        read_tensorrt(plugin);
      } else if (plugin.name() == "cuda") {
        read_cuda(plugin);
      } else {
        reading_.ignore("gpu_execution_accelerator",
                        quote(plugin.name()) + R"( is neither "tensorrt" nor "cuda")");
      }
    }
    for (const inference::Plugin& plugin : accelerators.cpu_execution_accelerator()) {
      if (plugin.name() == "openvino") {
        tuning_.openvino = true;
      } else {
        reading_.ignore("cpu_execution_accelerator",
                        quote(plugin.name()) + R"( is not "openvino")");
      }
    }
  }

  void read_cuda(const inference::Plugin& plugin) {
    for (const auto& [key, value] : in_order(plugin.parameters())) {
      pass_on("cuda." + printable(key), tuning_.cuda, key, cuda_option(key, value));
    }
  }

  void pass_on(std::string field, Options& options, std::string key, Result<std::string> value) {
    if (value) {
      set_option(options, std::move(key), *std::move(value));
    } else {
      reading_.ignore(std::move(field), value.error().message);
    }
  }

  void read_tensorrt(const inference::Plugin& plugin) {
    Options& options = tuning_.tensorrt.emplace();
    for (const auto& [key, value] : in_order(plugin.parameters())) {
      if (key == "precision_mode") {
        if (value == "FP32") continue;
        if (value != "FP16" && value != "BF16" && value != "INT8") {
          reading_.ignore("tensorrt." + key, "it is FP32, FP16, BF16 or INT8, not " + quote(value));
          continue;
        }
        set_option(options, fmt::format("trt_{}_enable", lower(value)), "1");
        continue;
      }
      // Triton has names of its own for these.
      std::string name = key.starts_with("int8_") ? "trt_" + key : key;
      if (key == "max_workspace_size_bytes") name = "trt_max_workspace_size";
      pass_on("tensorrt." + printable(key), options, name, tensorrt_option(name, value));
    }
  }

  Result<> read_parameter(const std::string& key, const std::string& value) {
    const auto refuse = [&](std::string_view wanted) {
      return reading_.top.refuse("parameters",
                                 fmt::format("{} must be {}, not {}", key, wanted, quote(value)));
    };
    const auto ignore = [&](std::string_view why) {
      reading_.ignore("parameters." + printable(key), std::string(why));
    };
    const std::optional<int64_t> number = parse_digits(trim(value));
    if (key == "intra_op_thread_count" || key == "inter_op_thread_count") {
      if (!number) return refuse("a whole number");
      if (key == "intra_op_thread_count") set_threads(*number);
    } else if (key == "execution_mode") {
      if (!number || *number > 1) return refuse("0 or 1");
      if (number == 1) ignore("a run takes one core, so its operators go one after another");
    } else if (key == "cudnn_conv_algo_search") {
      if (!number || *number > 2) return refuse("0, 1 or 2");
      set_option(tuning_.cuda, key, std::array{"EXHAUSTIVE", "HEURISTIC", "DEFAULT"}[*number]);
    } else if (key == "enable_mem_arena" || key == "enable_mem_pattern" ||
               key == "do_copy_in_default_stream") {
      const std::optional<bool> is_on = parse_switch(value);
      if (!is_on) return refuse("true or false");
      if (key == "do_copy_in_default_stream") {
        set_option(tuning_.cuda, key, std::to_string(static_cast<int>(*is_on)));
      } else if (*is_on) {
        ignore(kMemoryIsPooled);
      }
    } else if (std::ranges::contains(kMemoryParameters, key)) {
      ignore(kMemoryIsPooled);
    } else {
      ignore("it is not a setting of the ONNX Runtime backend; clients can still read it");
    }
    return {};
  }

  // Threads of the runtime's own could be neither metered nor paused for online work, so the model
  // gets as many cores, in runs of one core each.
  void set_threads(int64_t threads) {
    if (threads > 0 && on_cores_ > 0) {
      reading_.options.most_cores = on_cores_ * std::min<int64_t>(threads, kMostInstances);
    }
    if (threads <= 1) return;
    reading_.ignore("parameters.intra_op_thread_count",
                    "a run takes one core, so that it can be metered and paused; the model gets "
                    "that many cores for runs side by side");
  }

  const TritonReading& reading_;
  Tuning& tuning_;
  // The instances that Triton would put on cores.
  uint32_t on_cores_ = 0;
  bool gives_a_count_ = false;
  bool takes_any_card_ = false;
  bool takes_anything_ = false;
};

}  // namespace

std::string tuning_key(const Tuning& tuning) {
  std::string text;
  if (tuning.level != Tuning::Level::kAll) text += fmt::format(" O{}", index_of(tuning.level));
  for (const auto& [key, value] : tuning.cuda) text += fmt::format(" {:?}={:?}", key, value);
  if (tuning.openvino) text += " openvino";
  if (!tuning.tensorrt) return text;
  text += " tensorrt";
  for (const auto& [key, value] : *tuning.tensorrt) text += fmt::format(" {:?}={:?}", key, value);
  return text;
}

void read_triton_runtime(const TritonReading& reading) { RuntimeReader(reading).read(); }

}  // namespace rateio::config
