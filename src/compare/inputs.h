// Makes the requests of a comparison, from the user's files or from a seed.
#pragma once

#include "compare/workload.h"
#include "load/scenario.h"

namespace rateio::compare {

class Subject;

inline constexpr uint32_t kUsualTokens = 2048;
inline constexpr uint32_t kMostTokens = 1 << 20;

struct InputFlags {
  // The names of those that were given.
  std::vector<std::string> given;
  load::Inputs tensors;
  uint32_t seed = 1;
  // The lines of --prompts, or all of --text as one. UTF-8.
  std::shared_ptr<const std::vector<std::string>> texts;
  std::string texts_file;
  std::optional<uint32_t> tokens;
  std::optional<uint32_t> prompt_tokens;
  std::optional<uint32_t> output_tokens;
};

// For `subject`, with at most `context` tokens in a passage. Refuses a flag of another kind.
Result<Workload> make_workload(const InputFlags& flags, const Subject& subject, uint32_t context);

// Of generated requests: the inputs that have one value, in each element of each of them.
std::vector<std::string> constant_inputs(const Workload& workload);

bool same_requests(const Workload& a, const Workload& b);

}  // namespace rateio::compare
