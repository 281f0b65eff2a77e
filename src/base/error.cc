#include "base/error.h"

#include <fmt/format.h>

namespace rateio {

Error make_error(Code code, fmt::string_view format, fmt::format_args args) {
  return {.code = code, .message = fmt::vformat(format, args)};
}

}  // namespace rateio
