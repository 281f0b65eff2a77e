#pragma once

#include <span>
#include <string_view>

namespace rateio {

// One that cmake/embed.cmake has built into the program.
struct EmbeddedFile {
  std::string_view name;
  std::string_view bytes;
};

}  // namespace rateio
