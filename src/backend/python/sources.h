#pragma once

#include "base/embedded_file.h"

namespace rateio::backend::python {

// The .py files of this folder.
std::span<const EmbeddedFile> files();

}  // namespace rateio::backend::python
