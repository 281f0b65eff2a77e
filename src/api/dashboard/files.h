#pragma once

#include "base/embedded_file.h"

namespace rateio::api::dashboard {

// Those of web/.
std::span<const EmbeddedFile> files();

}  // namespace rateio::api::dashboard
