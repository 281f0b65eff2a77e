// YAML as a tree that knows its lines, with aliases and "<<" merges resolved.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace rateio::config {

inline constexpr size_t kDeepestYaml = 32;
// With every alias written out; a value counts once more for each 64 bytes of its text.
inline constexpr size_t kMostYamlValues = 250'000;

struct YamlNode {
  enum class Kind { kNull, kText, kList, kMap };

  struct Child {
    std::string key;  // Empty in a list.
    int line = 1;
    std::shared_ptr<const YamlNode> value;
  };

  Kind kind = Kind::kNull;
  std::string text;
  // In the file's order. The keys of a map are distinct.
  std::vector<Child> children;
};

// An error starts with "FILE:LINE: " and quotes no value, since one might be a tenant's key.
Result<std::shared_ptr<const YamlNode>> parse_yaml(std::string_view text, std::string_view file);

}  // namespace rateio::config
