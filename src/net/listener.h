#pragma once

#include <utility>

#include "base/error.h"
#include "net/address.h"

namespace rateio::net {

// A socket that is bound and listening.
class Listener {
 public:
  static Result<Listener> open(const Address& address);
  // A Unix socket. It replaces one on which nobody listens, and its file is the caller's to remove.
  static Result<Listener> open_local(const std::string& path);

  Listener(Listener&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), address_(std::move(other.address_)) {}
  Listener& operator=(Listener&&) = delete;
  ~Listener();

  // Numeric, with the port that was really taken. A Unix socket has no host.
  const Address& address() const { return address_; }

  // Hands the socket over to the caller.
  int release() { return std::exchange(descriptor_, -1); }

 private:
  explicit Listener(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  Address address_;
};

// Whether a listener there could be reached only from this machine.
bool is_loopback(const Address& address);

}  // namespace rateio::net
