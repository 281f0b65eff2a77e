#include "cli/command.h"

namespace rateio::cli {

// PLACEHOLDER
Command key_command() { return {.name = "key"}; }

}  // namespace rateio::cli
