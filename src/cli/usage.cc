#include "cli/command.h"

namespace rateio::cli {

// PLACEHOLDER
Command usage_command() { return {.name = "usage"}; }

}  // namespace rateio::cli
