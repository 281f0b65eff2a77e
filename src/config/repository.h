// A model repository in Triton's layout: MODEL/config.pbtxt and MODEL/VERSION/model.onnx.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/config.h"

namespace rateio::config {

struct Repository {
  // For each model, the versions that its policy selects: at least one.
  std::vector<std::vector<Model>> models;
  std::vector<std::string> warnings;
};

// An error means that the absolute `folder` is no repository. What is wrong with one model is its
// `problem`.
Result<Repository> read_repository(const std::filesystem::path& folder);

}  // namespace rateio::config
