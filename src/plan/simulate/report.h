// A study in each of its forms. Each ends with a line break.
#pragma once

#include "plan/simulate/study.h"

namespace rateio::plan::simulate {

std::string to_text(const Study& study);
std::string to_json(const Study& study);
// One page that needs no other file.
std::string to_html(const Study& study);
// Where the first policy of a fill put each pod.
std::string placements_csv(const Study& study);

}  // namespace rateio::plan::simulate
