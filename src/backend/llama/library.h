// libllama is opened when the first GGUF model is loaded: it brings in a BLAS and an OpenMP
// runtime, and its CUDA build cannot be linked without a driver.
#pragma once

#include <filesystem>

namespace rateio::backend::llama {

// Sets what those runtimes read from the environment, unless the operator has. Call it before any
// thread starts.
void prepare_process();

std::filesystem::path library_path();

}  // namespace rateio::backend::llama
