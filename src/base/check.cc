#include "base/check.h"

#include <fmt/base.h>

#include <cstdlib>

namespace rateio {

void check_failed(const char* condition, std::source_location where) {
  fmt::println(stderr, "{}:{}: broken invariant: {}", where.file_name(), where.line(), condition);
  std::abort();
}

}  // namespace rateio
