// The text of a Triton config.pbtxt.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "config/config.h"

namespace rateio::config {

inline constexpr uint32_t kLargestBatch = 65'536;

struct VersionPolicy {
  // The highest this many, unless `specific` names some.
  size_t latest = 1;
  std::vector<int64_t> specific;
};

struct TritonFile {
  TritonConfig config;
  // At most one is set. With neither, it is an ONNX model.
  std::shared_ptr<const Ensemble> ensemble;
  std::shared_ptr<const Python> python;
  VersionPolicy versions;
  uint32_t default_priority = 0;
  uint32_t max_queue = Model().max_queue;
  std::optional<uint32_t> instances;
  // In each version's folder.
  std::string model_file = "model.onnx";
  // Why a model with this config cannot be served, starting with "FILE:LINE: ".
  std::optional<std::string> problem;
};

// An error means that the text does not fit the schema, and starts with "FILE:LINE: ". `folder`
// is the model's, and gives it its name. `version_files` are the names in a version's folder, which
// tell the backend where the text does not.
Result<TritonFile> parse_triton_config(const std::string& text, std::string_view file,
                                       const std::filesystem::path& folder,
                                       std::span<const std::string> version_files = {});

}  // namespace rateio::config
