// A client's TCP connections, with or without TLS. Nothing here blocks once a name is resolved.
#pragma once

#include <sys/socket.h>

#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "base/units.h"
#include "net/url.h"

struct ssl_st;
struct ssl_ctx_st;

namespace rateio::net {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

// A server at an address that has been seen to accept connections.
struct Peer {
  Url url;
  sockaddr_storage address{};
  socklen_t address_size = 0;
  std::shared_ptr<ssl_ctx_st> tls;
};

// Tries each of the host's addresses, for `patience` each.
Result<Peer> find_peer(const Url& url, Duration patience);

// The process must ignore SIGPIPE, which TLS cannot suppress.
class ClientSocket {
 public:
  // Starts to connect. Reads and writes may be tried at once.
  static Result<ClientSocket> open(const Peer& peer);

  int descriptor() const { return descriptor_.number(); }

  // How many bytes were taken, which may be none.
  Result<size_t> write(std::string_view bytes);
  // How many bytes came: zero at the end, and nothing if there are none yet.
  Result<std::optional<size_t>> read(std::span<char> space);

  // The last write, or a TLS handshake, goes on only once the socket is writable.
  bool is_blocked() const { return blocked_; }

 private:
  explicit ClientSocket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  // For a TLS call that moved nothing: whether the connection is still open.
  Result<bool> check_tls(int status);

  Descriptor descriptor_;
  std::shared_ptr<ssl_st> tls_;
  bool blocked_ = false;
};

}  // namespace rateio::net
