// What `rateio --version` says.
#pragma once

#include <string>
#include <string_view>

namespace rateio::cli {

struct BuildFacts {
  std::string_view commit;
  // Empty for a llama.cpp that no package installed.
  std::string_view llama_release;
};

// The build writes this one.
BuildFacts build_facts();

// "rateio VERSION", then a "name: value" line for each fact. It opens no card and no model.
std::string about();

}  // namespace rateio::cli
