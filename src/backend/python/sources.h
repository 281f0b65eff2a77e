// The .py files of this folder, which cmake/embed.cmake builds in.
#pragma once

#include <span>
#include <string_view>

namespace rateio::backend::python {

struct File {
  std::string_view name;
  std::string_view bytes;
};

std::span<const File> files();

}  // namespace rateio::backend::python
