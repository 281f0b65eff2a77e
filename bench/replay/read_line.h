#pragma once

#include <algorithm>
#include <iostream>
#include <sstream>
#include <vector>

#include "base/error.h"

namespace rateio::bench {

// The numbers on the next line of standard input, of which there is at least one.
inline Result<std::vector<double>> read_line(std::string_view what, double least, double most) {
  std::string line;
  std::getline(std::cin, line);
  std::istringstream words(line);
  std::vector<double> numbers;
  for (double number = 0; words >> number;) numbers.push_back(number);
  if (numbers.empty() || !words.eof() || std::ranges::min(numbers) < least ||
      std::ranges::max(numbers) > most) {
    return fail(Code::kInvalid, "{} must be numbers from {} to {}", what, least, most);
  }
  return numbers;
}

}  // namespace rateio::bench
