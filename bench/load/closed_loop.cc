#include "load/closed_loop.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <deque>
#include <span>
#include <vector>

#include "base/clock.h"

namespace rateio::bench {
namespace {

constexpr size_t kReadSize = size_t{256} << 10;
constexpr int kPollMilliseconds = 100;

std::unexpected<Error> system_failure(std::string_view action) {
  return fail(Code::kUnavailable, "cannot {}: {}", action, std::strerror(errno));
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }

 private:
  int number_;
};

struct Connection {
  Descriptor socket{::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)};
  std::unique_ptr<Client> client;
  Time sent;
  // The socket took less than it was offered, so epoll also reports when it has room.
  bool blocked = false;
};

class ClosedLoop {
 public:
  explicit ClosedLoop(const Load& load)
      : load_(load), window_(now() + load.warmup, load.length, load.connections) {}

  Result<Window> run() {
    if (epoll_.get() < 0) return system_failure("create an epoll instance");
    while (connections_.size() < load_.connections) RATEIO_TRY(open(connections_.emplace_back()));
    for (Connection& connection : connections_) {
      RATEIO_TRY(begin_request(connection));
      RATEIO_TRY(flush(connection));
    }
    std::vector<epoll_event> events(load_.connections);
    while (in_flight_ > 0) {
      const int count = epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()),
                                   kPollMilliseconds);
      if (count < 0 && errno != EINTR) return system_failure("wait for the server");
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        Connection& connection = *static_cast<Connection*>(event.data.ptr);
        if (event.events != EPOLLOUT) RATEIO_TRY(receive(connection));
        RATEIO_TRY(flush(connection));
      }
      if (now() - last_answer_ > load_.patience) {
        return fail(Code::kTimeout, "no answer came for {}", to_string(load_.patience));
      }
    }
    return std::move(window_);
  }

 private:
  Result<> open(Connection& connection) {
    const int socket = connection.socket.get();
    const int on = 1;
    if (socket < 0 || setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) {
      return system_failure("open a socket");
    }
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(load_.port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    // A refusal shows in the first write.
    if (connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
        errno != EINPROGRESS) {
      return system_failure("connect");
    }
    connection.client = load_.make_client();
    return watch(connection, EPOLL_CTL_ADD);
  }

  Result<> watch(Connection& connection, int operation) const {
    epoll_event event{.events = connection.blocked ? EPOLLIN | EPOLLOUT : uint32_t{EPOLLIN},
                      .data = {.ptr = &connection}};
    if (epoll_ctl(epoll_.get(), operation, connection.socket.get(), &event) == 0) return {};
    return system_failure("watch a socket");
  }

  Result<> begin_request(Connection& connection) {
    ++in_flight_;
    connection.sent = now();
    return connection.client->begin_request();
  }

  Result<> flush(Connection& connection) const {
    const std::string_view bytes = RATEIO_TRY(connection.client->unsent());
    if (bytes.empty()) return {};
    const ssize_t count = send(connection.socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) return system_failure("send a request");
    const size_t sent = count < 0 ? 0 : static_cast<size_t>(count);
    connection.client->mark_sent(sent);
    const bool blocked = sent < bytes.size();
    if (blocked == connection.blocked) return {};
    connection.blocked = blocked;
    return watch(connection, EPOLL_CTL_MOD);
  }

  Result<> receive(Connection& connection) {
    const ssize_t count = recv(connection.socket.get(), buffer_.data(), buffer_.size(), 0);
    if (count == 0) return fail(Code::kUnavailable, "the server closed a connection");
    if (count < 0) return errno == EAGAIN ? Result<>() : system_failure("read an answer");
    const std::string_view bytes(buffer_.data(), static_cast<size_t>(count));
    const bool answered = RATEIO_TRY(connection.client->receive(bytes));
    if (!answered) return {};
    --in_flight_;
    last_answer_ = now();
    window_.record(connection.sent, last_answer_);
    return window_.closed() ? Result<>() : begin_request(connection);
  }

  const Load& load_;
  Window window_;
  Descriptor epoll_{epoll_create1(0)};
  // epoll holds their addresses.
  std::deque<Connection> connections_;
  std::vector<char> buffer_ = std::vector<char>(kReadSize);
  size_t in_flight_ = 0;
  Time last_answer_ = now();
};

}  // namespace

Result<Outcome> run_closed_loop(const Load& load) {
  const Time start = now();
  const Duration cpu_before = thread_cpu_time();
  Window window = RATEIO_TRY(ClosedLoop(load).run());
  const double cpu = to_seconds(thread_cpu_time() - cpu_before) / to_seconds(now() - start);
  return Outcome{std::move(window), cpu};
}

}  // namespace rateio::bench
