#pragma once

#include <string_view>

namespace rateio {

std::string_view version();

}  // namespace rateio
