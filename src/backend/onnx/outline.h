#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "base/error.h"

namespace rateio::backend::onnx {

// What an ONNX file says that the runtime does not tell, subgraphs and functions included.
struct Outline {
  std::set<std::string> operators;
  // Relative to the file's folder.
  std::set<std::string> weight_files;
};

// Skips over the weights.
Result<Outline> read_outline(const std::filesystem::path& file);

// Names an operator whose result for a row depends on the rest of the batch, if there is one. A
// probe can miss these, since the effect may be small on made-up data.
std::optional<std::string> why_operators_couple_rows(const Outline& outline);

}  // namespace rateio::backend::onnx
