#pragma once

#include <memory>

#include "backend/batch.h"
#include "base/ids.h"
#include "pool/events.h"

namespace rateio::engine {

// One element of a reply.
struct Reply {
  backend::Tensors outputs;
  Duration queue{};
  Duration load{};
  Duration compute{};
  // Hold this until the client has the element. What a tenant leaves unread counts against it, and
  // past the limit its new requests are refused: that is the stream's back-pressure.
  std::shared_ptr<const void> receipt;
};

// Where a request's answer goes. An error ends the stream, and so does a plain model's one element.
class ReplyStream {
 public:
  virtual ~ReplyStream() = default;

  // Called on any thread, perhaps from within a call to the engine, with no lock held.
  virtual void write(Result<Reply> element) = 0;
};

// A request that has been checked against its model.
struct Job {
  TenantId tenant{};
  pool::Step step;
  std::shared_ptr<const backend::Tensors> inputs;
  Time arrived;
  std::optional<Duration> timeout;
  Class asked_class = Class::kOnline;
  // As in Triton: 1 is the highest, and 0 is none.
  uint64_t priority = 0;
  std::shared_ptr<ReplyStream> stream;
};

}  // namespace rateio::engine
