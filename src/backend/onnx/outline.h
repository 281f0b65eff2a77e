#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <stop_token>
#include <string>

#include "base/error.h"
#include "base/units.h"

namespace rateio::backend::onnx {

// What an ONNX file says that the runtime does not tell, subgraphs and functions included.
struct Outline {
  struct Constant {
    Bytes size;
    bool is_half_precision = false;
    // The operators that read it.
    std::set<std::string> readers;
  };

  std::set<std::string> operators;
  // Relative to the file's folder.
  std::set<std::string> weight_files;
  size_t nodes = 0;
  // The weights in the file itself that move_weights_out() would move.
  Bytes movable;
  // Each of the large constants by name, wherever it is kept.
  std::map<std::string, Constant> constants;
};

// Skips over the weights.
Result<Outline> read_outline(const std::filesystem::path& file);

// Copies a model into `folder` with its large weights in a file of their own, which the runtime
// maps where it would parse and copy them. Returns the copy's path. Takes little memory.
Result<std::filesystem::path> move_weights_out(const std::filesystem::path& file,
                                               const std::filesystem::path& folder,
                                               const std::stop_token& stop);

// Names an operator whose result for a row depends on the rest of the batch, if there is one. A
// probe can miss these, since the effect may be small on made-up data.
std::optional<std::string> why_operators_couple_rows(const Outline& outline);

}  // namespace rateio::backend::onnx
