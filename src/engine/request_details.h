#pragma once

#include <string>
#include <vector>

#include "base/units.h"

namespace rateio::engine {

// What a request says beside its inputs. Only a Python model is told.
struct RequestDetails {
  std::string id;
  // The members of a JSON object, without its braces.
  std::string parameters;
  // Zero for none.
  Duration timeout{};
  // Empty means all.
  std::vector<std::string> outputs;
};

}  // namespace rateio::engine
