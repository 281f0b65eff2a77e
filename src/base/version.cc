#include "base/version.h"

namespace rateio {

std::string_view version() { return RATEIO_VERSION; }

}  // namespace rateio
