// One end of the way between the server and a worker. Messages cross a socket, and their tensors
// two files in shared memory, one for each direction, in which each seat has a region.
#pragma once

#include <mutex>
#include <optional>

#include "engine/sandbox/descriptor.h"
#include "engine/sandbox/protocol.h"

namespace rateio::engine::sandbox {

// Where a worker finds them.
inline constexpr int kSocketDescriptor = 3;
inline constexpr int kInputsDescriptor = 4;
inline constexpr int kOutputsDescriptor = 5;

inline constexpr Bytes kLargestHead = mebibytes(16);

// A file of `size` that nobody can shrink or grow. It takes memory only where it is written.
Result<Descriptor> make_shared_file(const char* name, Bytes size);

class Channel {
 public:
  struct Frame {
    // Valid until the next receive().
    std::string_view head;
    // Where its tensors are said to be.
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  // It blocks if the socket does. Tensors are written to `outgoing`.
  Channel(Descriptor socket, Descriptor outgoing)
      : socket_(std::move(socket)), outgoing_(std::move(outgoing)) {}

  int socket() const { return socket_.get(); }
  int outgoing() const { return outgoing_.get(); }

  // From any thread. What the socket does not take waits for flush().
  Result<> send(const Encoded& message, uint64_t offset = 0);
  void flush();
  bool is_backed_up();
  // Sends a copy of `descriptor` with a message. Requires that nobody else is sending.
  Result<> send_with(const Encoded& message, int descriptor);

  // From one thread. Takes in some of what has arrived; false once the other end is closed. A
  // descriptor is accepted only into `passed`.
  bool receive(Descriptor* passed = nullptr);
  // The next of the messages that have been taken in whole.
  Result<std::optional<Frame>> next();

 private:
  void flush_locked();

  const Descriptor socket_;
  const Descriptor outgoing_;
  std::mutex mutex_;
  std::string unsent_;  // Guarded by the lock.
  std::string arrived_;
  size_t consumed_ = 0;
};

// A copy that the file's other users cannot change.
Result<Buffer> copy_tensors(int file, const Channel::Frame& frame);

}  // namespace rateio::engine::sandbox
