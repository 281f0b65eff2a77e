#include "net/local_socket.h"

#include <sys/un.h>

#include <cerrno>
#include <cstring>

#include "base/text.h"

namespace rateio::net {

Result<Peer> local_peer(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path)) {
    return fail(Code::kInvalid, "the path of a Unix socket must have 1 to {} bytes, and {} has {}",
                sizeof(address.sun_path) - 1, printable(path), path.size());
  }
  path.copy(address.sun_path, path.size());
  Peer peer{.url = {.grpc = true, .address = {"localhost"}}, .address_size = sizeof(address)};
  std::memcpy(&peer.address, &address, sizeof(address));
  return peer;
}

bool is_listening(const std::string& path) {
  const Result<Peer> peer = local_peer(path);
  if (!peer) return false;
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const auto* address = reinterpret_cast<const sockaddr*>(&peer->address);
  // EAGAIN comes from a server with a full backlog.
  return connect(probe.number(), address, peer->address_size) == 0 || errno == EAGAIN;
}

}  // namespace rateio::net
