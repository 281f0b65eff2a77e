// Scripts that teach a shell to complete rateio's subcommands, flags and their values.
#pragma once

#include <span>

#include "cli/command.h"

namespace rateio::cli {

// `shell` is bash, zsh or fish. An option is completed by its choices, or else by what the help
// calls its value: FILE, PATH or DIR. A positional argument whose value has no name is a file.
std::string completion_script(std::string_view shell, std::span<const Command> commands);

}  // namespace rateio::cli
