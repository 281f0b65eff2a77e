#pragma once

#include <utility>

#include "base/error.h"
#include "net/address.h"

namespace rateio::net {

// A TCP socket that is bound and listening.
class Listener {
 public:
  static Result<Listener> open(const Address& address);

  Listener(Listener&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), address_(std::move(other.address_)) {}
  Listener& operator=(Listener&&) = delete;
  ~Listener();

  // Numeric, with the port that was really taken.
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
