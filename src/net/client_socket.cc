#include "net/client_socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/text.h"
#include "net/dialer/peers.h"

namespace rateio::net {
namespace {

std::unexpected<Error> system_failure(int number) {
  return fail(Code::kUnavailable, "{}", std::strerror(number));
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

Result<Descriptor> start_connecting(const Peer& peer) {
  Descriptor socket(
      ::socket(peer.address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket.number() < 0) return system_failure(errno);
  const int on = 1;
  setsockopt(socket.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  // Closing with a reset leaves no port in TIME_WAIT, of which many timeouts would use up all.
  const linger reset{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket.number(), SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
  const auto* address = reinterpret_cast<const sockaddr*>(&peer.address);
  if (connect(socket.number(), address, peer.address_size) != 0 && errno != EINPROGRESS) {
    return system_failure(errno);
  }
  return socket;
}

Result<> try_connecting(const Peer& peer, Duration patience) {
  const Descriptor socket = RATEIO_TRY(start_connecting(peer));
  pollfd writable{.fd = socket.number(), .events = POLLOUT};
  const int ready = poll(&writable, 1, static_cast<int>(to_seconds(patience) * 1000));
  if (ready <= 0) return system_failure(ready == 0 ? ETIMEDOUT : errno);
  int error = 0;
  socklen_t size = sizeof(error);
  getsockopt(socket.number(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return system_failure(error);
  const linger gentle{};
  setsockopt(socket.number(), SOL_SOCKET, SO_LINGER, &gentle, sizeof(gentle));
  return {};
}

}  // namespace

std::shared_ptr<SSL_CTX> make_client_context(const Url& url, bool trusts_system) {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  if (trusts_system) SSL_CTX_set_default_verify_paths(context.get());
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE);
  SSL_CTX_set_options(context.get(), SSL_OP_IGNORE_UNEXPECTED_EOF);
  const std::string_view protocol = url.grpc ? "\x02h2" : "\x08http/1.1";
  SSL_CTX_set_alpn_protos(context.get(), reinterpret_cast<const uint8_t*>(protocol.data()),
                          static_cast<unsigned>(protocol.size()));
  return context;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Result<Peer> find_peer(const Url& url, Duration patience) {
  std::vector<Peer> peers = RATEIO_TRY(resolve_peers(url));
  std::string cause;
  for (Peer& peer : peers) {
    if (const Result<> reached = try_connecting(peer, patience); !reached) {
      cause = reached.error().message;
      continue;
    }
    if (url.tls) peer.tls = make_client_context(url, true);
    return peer;
  }
  return fail(Code::kUnavailable, "cannot connect to {}: {}", to_string(url), cause);
}

Result<ClientSocket> ClientSocket::open(const Peer& peer) {
  ClientSocket socket(RATEIO_TRY(start_connecting(peer)));
  if (!peer.tls) return socket;
  socket.tls_.reset(SSL_new(peer.tls.get()), SSL_free);
  SSL* tls = socket.tls_.get();
  const char* host = peer.url.address.host.c_str();
  const bool is_ip = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host) == 1;
  if (!is_ip && (SSL_set1_host(tls, host) != 1 || SSL_set_tlsext_host_name(tls, host) != 1)) {
    return fail(Code::kUnavailable, "TLS cannot check the name {}", quote(host));
  }
  SSL_set_fd(tls, socket.descriptor());
  SSL_set_connect_state(tls);
  // The handshake starts with a write.
  socket.blocked_ = true;
  return socket;
}

Result<bool> ClientSocket::check_tls(int status) {
  const int system_error = errno;
  const int error = SSL_get_error(tls_.get(), status);
  blocked_ = error == SSL_ERROR_WANT_WRITE;
  if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return true;
  if (error == SSL_ERROR_ZERO_RETURN) return false;
  if (error == SSL_ERROR_SYSCALL) return system_failure(system_error);
  if (const auto verdict = SSL_get_verify_result(tls_.get()); verdict != X509_V_OK) {
    return fail(Code::kUnavailable,
                "the server's certificate is not trusted: {}; SSL_CERT_FILE names the authorities "
                "to trust",
                X509_verify_cert_error_string(verdict));
  }
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  return fail(Code::kUnavailable, "TLS failed: {}", reason ? reason : "no reason given");
}

Result<size_t> ClientSocket::write(std::string_view bytes) {
  blocked_ = false;
  if (tls_) {
    ERR_clear_error();
    size_t count = 0;
    const int status = SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &count);
    if (status != 1 && !RATEIO_TRY(check_tls(status))) return system_failure(EPIPE);
    return count;
  }
  const ssize_t count = send(descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count >= 0) return static_cast<size_t>(count);
  if (!would_block()) return system_failure(errno);
  blocked_ = true;
  return 0;
}

Result<std::optional<size_t>> ClientSocket::read(std::span<char> space) {
  blocked_ = false;
  if (tls_) {
    ERR_clear_error();
    size_t count = 0;
    const int status = SSL_read_ex(tls_.get(), space.data(), space.size(), &count);
    if (status != 1 && RATEIO_TRY(check_tls(status))) return std::nullopt;
    return count;
  }
  const ssize_t count = recv(descriptor(), space.data(), space.size(), 0);
  if (count >= 0) return static_cast<size_t>(count);
  if (!would_block()) return system_failure(errno);
  return std::nullopt;
}

}  // namespace rateio::net
