#pragma once

#include "compare/verdict.h"

namespace rateio::compare {

struct Report {
  Comparison comparison;
  Verdict verdict;
  // Of the whole device.
  std::optional<double> price_per_hour;
};

// Neither ends in a newline.
std::string to_text(const Report& report);
std::string to_json(const Report& report);

}  // namespace rateio::compare
