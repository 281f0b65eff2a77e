#pragma once

#include <vector>

#include "base/ids.h"
#include "config/config.h"
#include "language/script.h"

namespace rateio::backend::llama {

// How a GGUF model is to be loaded, and what that is expected to take.
struct Layout {
  struct Part {
    DeviceId device{};
    // On a card, how many layers it holds, counting the output as one.
    uint32_t layers = 0;
    Bytes weights;
    Bytes cache;
    // For the largest run. It is set aside at load.
    Bytes working;

    Bytes total() const { return weights + cache + working; }
  };

  // For libllama: n_ctx is `cells`, a multiple of 256, in one unified cache; n_seq_max is
  // `sequences`; n_batch and n_ubatch are `chunk`; flash attention is left to it, and swa_full is
  // on.
  language::Traits traits;
  config::Language::CacheType cache_type = config::Language::CacheType::kF16;
  // The first is the device that it is loaded on. Any others are further cards, in layer order.
  std::vector<Part> parts;
  // With a card, what stays on the host: the token embeddings, and the layers that did not fit.
  Part host;
};

}  // namespace rateio::backend::llama
