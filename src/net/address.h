#pragma once

#include <cstdint>
#include <string>

namespace rateio::net {

// Where to listen. `host` is a name or an IP address, with no brackets; port 0 picks a free one.
struct Address {
  std::string host = "127.0.0.1";
  uint16_t port = 0;

  friend bool operator==(const Address&, const Address&) = default;
};

// "127.0.0.1:8000" or "[::1]:8000"
inline std::string to_string(const Address& address) {
  const std::string port = ":" + std::to_string(address.port);
  return address.host.contains(':') ? "[" + address.host + "]" + port : address.host + port;
}

}  // namespace rateio::net
