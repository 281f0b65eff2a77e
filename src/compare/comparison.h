// Puts the same requests to two models or recordings, and measures both.
#pragma once

#include <filesystem>

#include "compare/drift.h"
#include "compare/inputs.h"

namespace rateio::compare {

struct Plan {
  // A and B: each a path or an hf:// name. With `save`, A may be alone.
  std::vector<std::string> sides;
  InputFlags inputs;
  std::optional<uint32_t> context;
  std::optional<uint32_t> threads;
  bool embeds = false;
  // The outputs to compare, where not all; and those whose last axis has classes.
  std::vector<std::string> outputs;
  std::vector<std::string> classes;
  // Timed, for each side.
  std::optional<uint32_t> runs;
  // Where to record the last side.
  std::optional<std::filesystem::path> save;
};

struct Comparison {
  struct Side {
    Profile profile;
    bool is_recorded = false;
  };

  Workload workload;
  // One or two. A side that is alone has been compared with itself.
  std::vector<Side> sides;
  std::vector<OutputDrift> outputs;
  // In their place, for language models.
  std::optional<TokenDrift> tokens;
};

// Blocks, with progress in the log. Fails with kInternal or kUnavailable where a model does not
// load, run or fit, and otherwise where the plan is at fault.
Result<Comparison> run_comparison(const Plan& plan);

}  // namespace rateio::compare
