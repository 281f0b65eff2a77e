// TLS on a client's socket: the handshake, and then a Link's reads and writes. OpenSSL uses the
// descriptor itself and Asio only waits for it, so the kernel's buffers hold a slow client back
// just as they do in plain text.
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/clock.h"
#include "net/connection.h"
#include "net/tls_identity.h"

namespace rateio::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

constexpr int kHandshakeSeconds = 10;
constexpr size_t kRecord = SSL3_RT_MAX_PLAIN_LENGTH;
// What one connection may encrypt or decrypt before the others of its thread get their turn.
constexpr size_t kLargestTurn = 4 * kRecord;

// What a call waits for, by its SSL_get_error(). Empty if it has ended.
std::optional<Socket::wait_type> awaited(int status) {
  if (status == SSL_ERROR_WANT_READ) return Socket::wait_read;
  if (status == SSL_ERROR_WANT_WRITE) return Socket::wait_write;
  return std::nullopt;
}

void stop_sending(Socket& socket) {
  error_code ignored;
  std::ignore = socket.shutdown(Socket::shutdown_send, ignored);
}

class Handshake final : public Connection, public std::enable_shared_from_this<Handshake> {
 public:
  Handshake(Loop& loop, Guest guest) : loop_(loop), guest_(std::move(guest)) {}

  void start() override {
    guest_.place.wait_from(now());
    when(Socket::wait_read, &Handshake::begin);
  }
  // The client can be told only once the handshake is done.
  void refuse(const HttpProblem& problem) override { problem_ = problem; }
  void evict(const HttpProblem& /*problem*/) override { close(); }
  void tick() override {
    if (++seconds_ > kHandshakeSeconds) close();
  }
  void drain() override { close(); }

 private:
  void when(Socket::wait_type event, void (Handshake::*next)()) {
    link_.socket().async_wait(event, [this, self = shared_from_this(), next](error_code error) {
      error || !link_.socket().is_open() ? close() : (this->*next)();
    });
  }

  void begin() {
    unsigned char first = 0;
    const ssize_t count = recv(link_.socket().native_handle(), &first, 1, MSG_PEEK);
    if (count <= 0) {
      count < 0 && errno == EAGAIN ? start() : close();
    } else if (first != SSL3_RT_HANDSHAKE) {
      loop_.options.tls->note_failed_handshake(link_.peer(), {"it sent plain text"});
      problem_ = {400, loop_.options.grpc ? "this port takes only TLS; use a secure channel"
                                          : "this port takes only TLS; use https://"};
      hand_over();
    } else {
      session_ =
          loop_.options.tls->identity()->accept(link_.socket().native_handle(), loop_.options.grpc);
      session_ ? go_on() : close();
    }
  }

  void go_on() {
    ERR_clear_error();
    const int status = SSL_get_error(session_.get(), SSL_accept(session_.get()));
    if (status == SSL_ERROR_NONE) {
      link_.secure(std::move(session_));
      hand_over();
    } else if (const auto event = awaited(status)) {
      when(*event, &Handshake::go_on);
    } else {
      if (status == SSL_ERROR_SSL) loop_.options.tls->note_failed_handshake(link_.peer(), why());
      session_.reset();
      stop_sending(link_.socket());
      linger();
    }
  }

  TlsKeeper::Failure why() const {
    if (const auto verdict = SSL_get_verify_result(session_.get()); verdict != X509_V_OK) {
      return {.reason = X509_verify_cert_error_string(verdict), .has_bad_certificate = true};
    }
    const auto error = ERR_peek_error();
    const char* reason = ERR_reason_error_string(error);
    return {.reason = reason ? reason : "no reason given",
            .lacks_certificate = ERR_GET_REASON(error) == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE};
  }

  // Closing with bytes unread would reset the connection, and lose the alert that says why.
  void linger() {
    const ssize_t count = recv(link_.socket().native_handle(), nullptr, kLargestTurn, MSG_TRUNC);
    count > 0 || (count < 0 && errno == EAGAIN) ? when(Socket::wait_read, &Handshake::linger)
                                                : close();
  }

  void hand_over() {
    const uint64_t id = guest_.place.id();
    const std::shared_ptr<Connection> next = make_connection(loop_, std::move(guest_));
    loop_.connections[id] = next;
    next->start();
    if (problem_) next->refuse(*problem_);
  }

  void close() {
    if (link_.socket().is_open()) loop_.close(guest_);
  }

  Loop& loop_;
  Guest guest_;
  Link& link_ = guest_.link;
  std::shared_ptr<SSL> session_;
  std::optional<HttpProblem> problem_;
  int seconds_ = 0;
};

}  // namespace

// Each try_ method returns an SSL_get_error(), and is called again once its wait is over.
class Link::Tls {
 public:
  struct Attempt {
    int status = SSL_ERROR_NONE;
    size_t count = 0;
  };

  explicit Tls(std::shared_ptr<SSL> session) : session_(std::move(session)) {}

  // Repeats `attempt` until it has ended.
  template <typename Try>
  void run(Socket& socket, Try attempt, Done done, bool may_call = false) {
    const Attempt made = attempt();
    if (const auto event = awaited(made.status)) {
      socket.async_wait(*event,
                        [this, &socket, attempt, done = std::move(done)](error_code error) mutable {
                          error ? done(error, 0) : run(socket, attempt, std::move(done), true);
                        });
      return;
    }
    error_code error;
    if (made.status != SSL_ERROR_NONE) error = asio::error::eof;
    if (may_call) {
      done(error, made.count);
    } else {
      asio::post(socket.get_executor(),
                 [done = std::move(done), error, made]() mutable { done(error, made.count); });
    }
  }

  Attempt try_reading(std::span<char> space) {
    size_t filled = 0;
    while (true) {
      size_t count = 0;
      const int status = call([&](SSL* tls) {
        return SSL_read_ex(tls, &space[filled], space.size() - filled, &count);
      });
      if (status != SSL_ERROR_NONE) return {filled > 0 ? SSL_ERROR_NONE : status, filled};
      filled += count;
      // After a short record with none behind it, another read would only find the socket empty.
      const bool expects_more = count == kRecord || SSL_has_pending(session_.get()) == 1;
      if (!expects_more || filled >= std::min(space.size(), kLargestTurn)) return {.count = filled};
    }
  }

  // The start of `parts`. Small ones are joined, since each write is a record and a system call.
  std::string_view gather(std::span<const asio::const_buffer> parts) {
    const auto view = [](const asio::const_buffer& part) {
      return std::string_view(static_cast<const char*>(part.data()), part.size());
    };
    if (parts.size() == 1 || parts.front().size() >= kRecord) {
      return view(parts.front()).substr(0, kLargestTurn);
    }
    joined_.clear();
    for (const auto& part : parts) joined_ += view(part).substr(0, kRecord - joined_.size());
    return joined_;
  }

  // OpenSSL insists on the same bytes until it has taken them all.
  Attempt try_writing(std::string_view bytes) {
    if (!offered_.empty()) {
      if (const Attempt made = send(offered_); made.count == 0) return made;
      offered_ = {};
    }
    return send(bytes);
  }

  void offer(std::string_view bytes) { offered_ = send(bytes).count == 0 ? bytes : ""; }

  // Only sends, unlike a second SSL_shutdown(), which would wait for the client's own farewell.
  Attempt try_finishing() {
    if (has_finished_) return {};
    const int status = call([](SSL* tls) { return SSL_shutdown(tls) >= 0 ? 1 : -1; });
    has_finished_ = !awaited(status);
    return {status};
  }

  void close() {
    if (!is_mid_write_) try_finishing();
    is_over_ = true;
  }

 private:
  Attempt send(std::string_view bytes) {
    size_t count = 0;
    const int status =
        call([&](SSL* tls) { return SSL_write_ex(tls, bytes.begin(), bytes.size(), &count); });
    is_mid_write_ = status != SSL_ERROR_NONE;
    return {status, is_mid_write_ ? 0 : count};
  }

  int call(const auto& operation) {
    if (is_over_) return SSL_ERROR_SSL;
    ERR_clear_error();
    const int status = SSL_get_error(session_.get(), operation(session_.get()));
    is_over_ = status == SSL_ERROR_SSL || status == SSL_ERROR_SYSCALL;
    return status;
  }

  const std::shared_ptr<SSL> session_;
  std::string joined_;
  std::string_view offered_;
  bool is_mid_write_ = false;
  bool has_finished_ = false;
  // The session has failed, or its descriptor is closed and may be another client's by now.
  bool is_over_ = false;
};

Link::Link(Socket socket, std::string peer) : socket_(std::move(socket)), peer_(std::move(peer)) {}
Link::Link(Link&& other) noexcept = default;
Link::~Link() = default;

void Link::secure(std::shared_ptr<SSL> session) {
  tls_ = std::make_unique<Tls>(std::move(session));
}

void Link::read_tls(std::span<char> space, Done done) {
  tls_->run(socket_, [this, space] { return tls_->try_reading(space); }, std::move(done));
}

void Link::write_tls(std::span<const asio::const_buffer> parts, Done done) {
  const std::string_view bytes = tls_->gather(parts);
  tls_->run(socket_, [this, bytes] { return tls_->try_writing(bytes); }, std::move(done));
}

void Link::offer(const char* literal) {
  if (error_code ignored; tls_) {
    tls_->offer(literal);
  } else {
    socket_.write_some(asio::buffer(std::string_view(literal)), ignored);
  }
}

void Link::finish(std::shared_ptr<const void> owner) {
  if (!tls_) {
    stop_sending(socket_);
    return;
  }
  tls_->run(
      socket_, [this] { return tls_->try_finishing(); },
      [this, owner = std::move(owner)](error_code, size_t) { stop_sending(socket_); });
}

void Link::close() {
  if (tls_) tls_->close();
  error_code ignored;
  std::ignore = socket_.close(ignored);
}

std::shared_ptr<Connection> make_tls_connection(Loop& loop, Guest guest) {
  return std::make_shared<Handshake>(loop, std::move(guest));
}

}  // namespace rateio::net
