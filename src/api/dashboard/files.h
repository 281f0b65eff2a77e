#pragma once

#include <span>
#include <string_view>

namespace rateio::api::dashboard {

struct File {
  std::string_view name;
  std::string_view bytes;
};

// Those of web/. cmake/embed.cmake writes the definition.
std::span<const File> files();

}  // namespace rateio::api::dashboard
