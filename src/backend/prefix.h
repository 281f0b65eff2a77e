#pragma once

#include <filesystem>

namespace rateio::backend {

// The conda prefix that this process's libraries came from, which also has Python and llama.cpp:
// the toolchain for a build folder, and the folder above the program for a package. It makes no
// system call, so a confined worker may ask.
std::filesystem::path runtime_prefix();

}  // namespace rateio::backend
