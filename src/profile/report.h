#pragma once

#include "profile/profiler.h"

namespace rateio::profile {

// `file` is where the profile was written.
std::string to_text(const Findings& findings, const std::string& file);
std::string to_json(const Findings& findings, const std::string& file);

}  // namespace rateio::profile
