#include "cli/command.h"

namespace rateio::cli {

// PLACEHOLDER
Command compare_command() { return {.name = "compare"}; }

}  // namespace rateio::cli
