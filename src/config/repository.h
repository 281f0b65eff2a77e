// A model repository in Triton's layout: MODEL/config.pbtxt and MODEL/VERSION/model.onnx.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/config.h"

namespace rateio::config {

// How a model's `problem` starts where its config is sound, and only files are lacking.
inline constexpr std::string_view kWeightsAreMissing = "its weights are missing: ";
inline constexpr std::string_view kFileIsMissing = "a file is missing: ";

inline bool lacks_only_files(const Model& model) {
  return model.problem && (model.problem->starts_with(kWeightsAreMissing) ||
                           model.problem->starts_with(kFileIsMissing));
}

// A model with no more than what all its versions have from their config.pbtxt. `shared` is that
// file, or one of the versions.
Model version_from(const auto& shared, const std::string& name) {
  return {.name = name,
          .default_priority = shared.default_priority,
          .max_queue = shared.max_queue,
          .ensemble = shared.ensemble,
          .python = shared.python,
          .instances = shared.instances};
}

struct Repository {
  // For each model, the versions that its policy selects: at least one.
  std::vector<std::vector<Model>> models;
  std::vector<std::string> warnings;
};

// An error means that the absolute `folder` is no repository. What is wrong with one model is its
// `problem`.
Result<Repository> read_repository(const std::filesystem::path& folder);

// The highest version of the model in one of a repository's folders.
Result<Model> read_model_folder(const std::filesystem::path& folder);

// Where each version folder beside this one would have its file, whatever the policy selects.
// Empty unless the model lies as in a repository.
std::map<int64_t, std::filesystem::path> find_version_files(const Model& model);

}  // namespace rateio::config
