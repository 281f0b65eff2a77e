// A report in each of its forms. Each ends with a line break.
#pragma once

#include "load/results.h"

namespace rateio::load {

std::string to_text(const Report& report);
std::string to_json(const Report& report);
// One page that needs no other file.
std::string to_html(const Report& report);

}  // namespace rateio::load
