#pragma once

#include <vector>

#include "base/units.h"

namespace rateio::bench {

// Requests for more models than one device holds. Runs take next to no time, and no memory.
struct ModelTrace {
  struct Model {
    Bytes size;
    Duration load_time{};
  };
  struct Request {
    Time at;
    uint32_t model = 0;
  };

  // No model is larger.
  Bytes budget;
  std::vector<Model> models;
  // In order.
  std::vector<Request> requests;
};

// The time that the server's own pool spends loading, with its default settings.
Duration loading_through_pool(const ModelTrace& trace);

// The same for a cache that evicts the least recently used until the newcomer's bytes fit.
Duration loading_with_lru(const ModelTrace& trace);

}  // namespace rateio::bench
