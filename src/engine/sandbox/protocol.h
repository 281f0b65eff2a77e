// Orders and reports as bytes. Both ends are one binary, so the format has no versions, and a field
// that is added to a message travels with no change here.
#pragma once

#include <variant>

#include "engine/messages.h"
#include "engine/sandbox/launch.h"
#include "engine/sandbox/terms.h"

namespace rateio::engine::sandbox {

// The worker sends each one back.
struct Ping {};

// A language model's RunOrder that is too long for the socket, encoded, to cross as a tensor does.
// Only encode() and decode() see one.
struct Bulk {
  Buffer head;
};

using ToWorker = std::variant<Terms, Ping, Order, Bulk, Launch>;
using FromWorker = std::variant<Confinement, Ping, Report>;

// Each tensor starts at a multiple of this.
inline constexpr size_t kAlignment = 64;

constexpr size_t aligned(size_t size) { return (size + kAlignment - 1) / kAlignment * kAlignment; }

struct Encoded {
  // All but the tensors' bytes.
  std::string head;
  std::vector<Buffer> tensors;
  // Of the tensors, with the gaps that align them.
  size_t size = 0;
};

// The most that the order takes of its seat's region.
size_t size_of(const RunOrder& order);

Encoded encode(const ToWorker& message);
Encoded encode(const FromWorker& message);

// Safe on any bytes, though what they say still needs vetting. Tensors are slices of `tensors`.
Result<> decode(std::string_view head, const Buffer& tensors, ToWorker& message);
Result<> decode(std::string_view head, const Buffer& tensors, FromWorker& message);

}  // namespace rateio::engine::sandbox
