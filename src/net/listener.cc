#include "net/listener.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "base/text.h"
#include "net/local_socket.h"

namespace rateio::net {
namespace {

struct Endpoint {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

// A name with both kinds of address, as "localhost" has, means its IPv4 one.
Result<Endpoint> resolve(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &list)) {
    return fail(Code::kInvalid, "cannot resolve {}: {}", quote(address.host), gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);
  const addrinfo* chosen = list;
  while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr) chosen = chosen->ai_next;
  Endpoint endpoint{.size = chosen->ai_addrlen};
  std::memcpy(&endpoint.storage, chosen->ai_addr, chosen->ai_addrlen);
  return endpoint;
}

Address numeric(Endpoint endpoint) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(endpoint.get(), endpoint.size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), static_cast<uint16_t>(std::stoi(port.data()))};
}

}  // namespace

Result<Listener> Listener::open(const Address& address) {
  Endpoint endpoint = RATEIO_TRY(resolve(address));
  Listener listener(socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int socket = listener.descriptor_;
  // Lets a restart take the port while the last run's connections are in TIME_WAIT.
  const int on = 1;
  if (socket < 0 || setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(socket, endpoint.get(), endpoint.size) != 0 || listen(socket, 4096) != 0 ||
      getsockname(socket, endpoint.get(), &endpoint.size) != 0) {
    const int error = errno;
    if (error == EADDRINUSE) {
      return fail(Code::kUnavailable, "{} is already in use", to_string(address));
    }
    return fail(Code::kUnavailable, "{}: {}", to_string(address), std::strerror(error));
  }
  listener.address_ = numeric(endpoint);
  return listener;
}

Result<Listener> Listener::open_local(const std::string& path) {
  const Peer place = RATEIO_TRY(local_peer(path));
  if (is_listening(path)) return fail(Code::kUnavailable, "{} is already in use", path);
  if (struct stat file{}; lstat(path.c_str(), &file) == 0 && S_ISSOCK(file.st_mode)) {
    unlink(path.c_str());
  }
  Listener listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int socket = listener.descriptor_;
  if (socket < 0 ||
      bind(socket, reinterpret_cast<const sockaddr*>(&place.address), place.address_size) != 0 ||
      listen(socket, 4096) != 0) {
    return fail(Code::kUnavailable, "cannot listen on {}: {}", path, std::strerror(errno));
  }
  listener.address_.host.clear();
  return listener;
}

Listener::~Listener() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool is_loopback(const Address& address) {
  const Result<Endpoint> endpoint = resolve(address);
  if (!endpoint) return false;
  const std::string host = numeric(*endpoint).host;
  return host.starts_with("127.") || host == "::1" || host.starts_with("::ffff:127.");
}

}  // namespace rateio::net
