// A model of Triton's Python backend.
#pragma once

#include <filesystem>
#include <memory>

#include "base/error.h"

namespace inference {
class ModelConfig;
}

namespace rateio::config {

struct Place;
struct Python;

// `folder` is the model's, which holds its config.pbtxt.
Result<std::shared_ptr<const Python>> read_python(const inference::ModelConfig& message,
                                                  const Place& top,
                                                  const std::filesystem::path& folder);

}  // namespace rateio::config
