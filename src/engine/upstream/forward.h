// A request on its way to an upstream model, and the way back to its client.
#pragma once

#include "engine/job.h"
#include "net/dialer/dialer.h"

namespace rateio::engine {

// What an upstream said, with any status. A failure's body names no address and no key.
struct Forwarded {
  net::ReplyHead head;
  // Empty after a stream that ended well.
  Buffer body;
  // For a status of 400 or more: its code and Retry-After, with no message.
  std::optional<Error> failure;
  Duration queue{};
  Duration compute{};
  // As in Reply.
  std::shared_ptr<const void> receipt;
};

// Knows the protocol of one request. It is called on the forwarder's thread, and must not block.
class Relay {
 public:
  struct Passed {
    // Those that held data.
    uint32_t events = 0;
    bool is_done = false;
    // The JSON of an event that told of a failure, which was not passed on.
    std::optional<std::string> failure;
  };

  virtual ~Relay() = default;

  // Passes on the next bytes of a stream of events, with a receipt for them.
  virtual Result<Passed> pass(std::string_view /*bytes*/,
                              const std::shared_ptr<const void>& /*receipt*/) {
    return fail(Code::kInternal, "it answered with a stream");
  }
  // As the stream so far reports it, or else `body`, which is a whole answer or empty.
  virtual std::optional<language::Usage> usage(std::string_view /*body*/) { return std::nullopt; }
  // Comes last, and exactly once.
  virtual void finish(Result<Forwarded> reply) = 0;
};

struct Forward {
  // Its terms. It has no inputs, and its stream is never written to.
  Job job;
  // Built of the config's words alone.
  std::string path;
  // Beside those that say who asks.
  net::ClientHeaders headers;
  // With none it is a GET.
  std::vector<Buffer> body;
  // In tensors' elements, or in bytes of text to be encoded. 1 where only the answer will tell.
  double size = 1;
  // A literal, and set where it uses tokens: GenAI's name for what it asks.
  std::string_view operation;
  bool generates = false;
  bool asks_for_events = false;
  std::shared_ptr<Relay> relay;
};

}  // namespace rateio::engine
