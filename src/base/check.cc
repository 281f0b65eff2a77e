#include "base/check.h"

#include <cstdlib>

#include "base/log.h"

namespace rateio {

void check_failed(const char* condition, std::source_location where) {
  log::error("{}:{}: broken invariant: {}", where.file_name(), where.line(), condition);
  std::abort();
}

}  // namespace rateio
