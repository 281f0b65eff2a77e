#include "base/work_class.h"

#include <array>

#include "base/text.h"

namespace rateio {
namespace {

constexpr std::array<std::string_view, kClassCount> kClassNames{"online", "batch", "experiment"};

}  // namespace

std::string_view to_string(Class rank) { return kClassNames[static_cast<size_t>(rank)]; }

std::optional<Class> parse_class(std::string_view name) {
  for (size_t i = 0; i < kClassCount; ++i) {
    if (equal_ignoring_case(name, kClassNames[i])) return static_cast<Class>(i);
  }
  return std::nullopt;
}

}  // namespace rateio
