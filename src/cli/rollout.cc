#include "cli/command.h"

namespace rateio::cli {

// PLACEHOLDER
Command rollout_command() { return {.name = "rollout"}; }

}  // namespace rateio::cli
