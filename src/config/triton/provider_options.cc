#include "config/triton/provider_options.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "config/names.h"

namespace rateio::config {
namespace {

struct NumberOption {
  std::string_view key;
  int64_t least = 0;
  int64_t most = INT32_MAX;
};

// The provider's other options take pointers, or undo our stream and our allocator.
constexpr auto kCudaSwitches = std::to_array<std::string_view>(
    {"cudnn_conv_use_max_workspace", "cudnn_conv1d_pad_to_nc1d", "do_copy_in_default_stream",
     "enable_skip_layer_norm_strict_mode", "fuse_conv_bias", "prefer_nhwc", "use_tf32"});
constexpr auto kSearches = std::to_array<std::string_view>({"EXHAUSTIVE", "HEURISTIC", "DEFAULT"});

// All are after "trt_". Those that are left out take addresses in memory.
constexpr auto kTensorrtSwitches =
    std::to_array<std::string_view>({"bf16_enable",
                                     "build_heuristics_enable",
                                     "context_memory_sharing_enable",
                                     "detailed_build_log",
                                     "dla_enable",
                                     "dump_ep_context_model",
                                     "dump_subgraphs",
                                     "engine_cache_enable",
                                     "engine_decryption_enable",
                                     "engine_hw_compatible",
                                     "force_sequential_engine_build",
                                     "force_timing_cache",
                                     "fp16_enable",
                                     "int8_enable",
                                     "int8_use_native_calibration_table",
                                     "layer_norm_fp32_fallback",
                                     "load_user_initializer",
                                     "sparsity_enable",
                                     "timing_cache_enable",
                                     "weight_stripped_engine_enable"});
constexpr auto kTensorrtTexts = std::to_array<std::string_view>(
    {"engine_cache_path", "engine_cache_prefix", "engine_decryption_lib_path",
     "ep_context_file_path", "extra_plugin_lib_paths", "int8_calibration_table_name",
     "onnx_model_folder_path", "op_types_to_exclude", "preview_features", "profile_max_shapes",
     "profile_min_shapes", "profile_opt_shapes", "tactic_sources", "timing_cache_path"});
constexpr auto kTensorrtNumbers = std::to_array<NumberOption>({
    {"auxiliary_streams", -1},
    {"builder_optimization_level", 0, 5},
    {"dla_core"},
    {"ep_context_embed_mode", 0, 1},
    {"max_partition_iterations", 1},
    {"max_workspace_size", 0, INT64_MAX},
    {"min_subgraph_size", 1},
});

Result<std::string> as_switch(std::string_view value) {
  const std::optional<bool> is_on = parse_switch(trim(value));
  if (!is_on) return fail(Code::kInvalid, "it is true or false, not {}", quote(value));
  return *is_on ? "1" : "0";
}

Result<std::string> as_number(const NumberOption& option, std::string_view value) {
  const std::optional<int64_t> number = trim(value) == "-1" ? -1 : parse_digits(trim(value));
  if (number && *number >= option.least && *number <= option.most) return std::to_string(*number);
  return fail(Code::kInvalid, "it is a whole number from {} to {}, not {}", option.least,
              option.most, quote(value));
}

}  // namespace

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = lower(text);
  if (word == "1" || word == "true" || word == "on") return true;
  if (word == "0" || word == "false" || word == "off") return false;
  return std::nullopt;
}

Result<std::string> cuda_option(std::string_view key, std::string_view value) {
  if (std::ranges::contains(kCudaSwitches, key)) return as_switch(value);
  if (key == "sdpa_kernel") return as_number({key}, value);
  if (key != "cudnn_conv_algo_search") {
    return fail(Code::kInvalid, "the pool sets up a card's streams and memory");
  }
  for (size_t number = 0; const std::string_view search : kSearches) {
    if (equal_ignoring_case(trim(value), search) || trim(value) == std::to_string(number++)) {
      return std::string(search);
    }
  }
  return fail(Code::kInvalid, "it is EXHAUSTIVE, HEURISTIC or DEFAULT, not {}", quote(value));
}

Result<std::string> tensorrt_option(std::string_view key, std::string_view value) {
  const std::string_view name = key.starts_with("trt_") ? key.substr(4) : "";
  if (std::ranges::contains(kTensorrtSwitches, name)) return as_switch(value);
  if (const auto* option = std::ranges::find(kTensorrtNumbers, name, &NumberOption::key);
      option != kTensorrtNumbers.end()) {
    return as_number(*option, value);
  }
  if (name == "cuda_graph_enable") {
    return fail(Code::kInvalid, "a captured graph needs the same buffers in every run");
  }
  if (!std::ranges::contains(kTensorrtTexts, name)) {
    return fail(Code::kInvalid, "the accelerator has no such parameter");
  }
  if (value.empty() || printable(value) != value) {
    return fail(Code::kInvalid, "it is empty or has a control character");
  }
  return std::string(value);
}

}  // namespace rateio::config
