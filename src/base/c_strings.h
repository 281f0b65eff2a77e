#pragma once

#include <string>
#include <vector>

namespace rateio {

// For exec and posix_spawn, which change none of them. It ends with a null, and `texts` must
// outlive it.
inline std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace rateio
