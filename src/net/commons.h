#pragma once

#include <algorithm>

#include "net/allowance.h"
#include "net/roster.h"

namespace rateio::net {

// What the listeners of one process share out among their clients. For any thread.
struct Commons {
  static constexpr Bytes kForStrangers = mebibytes(16);
  // More than flow control lets one gRPC connection hold.
  static constexpr Bytes kLeastBuffers = mebibytes(80);

  explicit Commons(Bytes max_arriving = mebibytes(1024))
      : bodies(max_arriving, kForStrangers),
        buffers(std::max(Bytes{2 * max_arriving.count}, kLeastBuffers), kForStrangers) {}

  Roster roster;
  // Large bodies, from their head until they are decoded. Passing it refuses one request.
  Allowance bodies;
  // Whatever else a connection holds for a client that is slow to send or to read. Passing it
  // refuses an HTTP request or its answer, and ends a gRPC connection.
  Allowance buffers;
};

}  // namespace rateio::net
