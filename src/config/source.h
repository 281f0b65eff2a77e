// Where a model's file is, and whether it is there.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/error.h"
#include "config/config.h"

namespace rateio::config {

// An hf:// name, which need not have a file, or a path from the absolute `folder`.
Result<Source> parse_source(std::string_view text, const std::filesystem::path& folder);

// Sets `source` and `stamp`, `language` for a GGUF file, and `problem` if the file is missing. A
// folder stands for its model.onnx or onnx/model.onnx. A repository of the hub stands for the
// second, and is taken for an encoder.
void set_source(Model& model, Source source);

// As Model::stamp. Empty where there is no such file.
std::string stamp_of(const std::filesystem::path& path);

// A MODEL argument: a path or an hf:// name, alone or after "NAME=".
Result<Model> parse_model_argument(std::string_view argument, const std::filesystem::path& folder);

}  // namespace rateio::config
