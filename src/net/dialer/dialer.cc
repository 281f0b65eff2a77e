#include "net/dialer/dialer.h"

#include <fmt/format.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <cstring>
#include <deque>

#include "base/check.h"
#include "base/clock.h"
#include "base/text.h"

namespace rateio::net {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using Text = boost::beast::string_view;

constexpr size_t kReadSize = size_t{256} * 1024;
constexpr uint32_t kLongestHead = 64 * 1024;
// A part up to this size is copied, to go out in one write with what comes before it.
constexpr size_t kLargestJoined = size_t{32} * 1024;
// Below the five seconds after which uvicorn and llama-server close a connection.
constexpr Duration kLongestIdle = std::chrono::seconds(3);
constexpr Duration kSweepInterval = std::chrono::milliseconds(50);

class HeadAndBody final : public http::basic_parser<false> {
 public:
  HeadAndBody() {
    header_limit(kLongestHead);
    body_limit(boost::none);
    eager(true);
  }

  ReplyHead head;
  // What has come since it was last taken.
  std::string body;

 protected:
  void on_response_impl(int code, Text /*reason*/, int /*version*/,
                        error_code& /*error*/) override {
    head.status = code;
  }

  void on_field_impl(http::field field, Text name, Text value, error_code& /*error*/) override {
    if (field == http::field::content_type) head.content_type = lower(value);
    if (field == http::field::retry_after) head.retry_after = value;
    if (equal_ignoring_case(name, "inference-header-content-length")) head.json_size = value;
  }

  void on_body_init_impl(const boost::optional<uint64_t>& length, error_code& /*error*/) override {
    if (length) head.length = *length;
  }

  size_t on_body_impl(Text bytes, error_code& /*error*/) override {
    body += bytes;
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }

  // NOLINTBEGIN(readability-named-parameter)
  void on_request_impl(http::verb, Text, Text, int, error_code&) override {}
  void on_trailer_field_impl(http::field, Text, Text, error_code&) override {}
  void on_header_impl(error_code&) override {}
  void on_chunk_header_impl(uint64_t, Text, error_code&) override {}
  void on_finish_impl(error_code&) override {}
  // NOLINTEND(readability-named-parameter)
};

std::deque<Buffer> encode(const Dialer::Call& call) {
  const Url& url = call.to->peers.front().url;
  std::string host = to_string(url.address);
  if (url.address.port == (url.tls ? 443 : 80)) host.resize(host.rfind(':'));
  std::string head = fmt::format("{} {}{} HTTP/1.1\r\nhost: {}\r\n",
                                 call.body.empty() ? "GET" : "POST", url.prefix, call.path, host);
  for (const auto& [name, value] : call.headers) head.append(name + ": ").append(value) += "\r\n";
  size_t size = 0;
  for (const Buffer& part : call.body) size += part.size();
  if (!call.body.empty()) head += fmt::format("content-length: {}\r\n", size);
  head += "\r\n";
  std::deque<Buffer> parts;
  for (const Buffer& part : call.body) {
    if (parts.empty() && part.size() <= kLargestJoined) {
      head += part.view();
    } else if (!part.empty()) {
      parts.push_back(part);
    }
  }
  parts.push_front(Buffer::adopt(std::move(head)));
  return parts;
}

// A host that has vanished says nothing, so it is given up after about 25 s.
void probe_when_quiet(int socket) {
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
  for (const auto& [option, value] :
       {std::pair(TCP_KEEPIDLE, 10), std::pair(TCP_KEEPINTVL, 5), std::pair(TCP_KEEPCNT, 3)}) {
    setsockopt(socket, IPPROTO_TCP, option, &value, sizeof(value));
  }
}

// A socket that is closed with bytes unread sends a reset, and one that was closed before they came
// never acknowledges them. One whose program had read them ends in neither way, even if it crashed.
bool was_left_unread(int socket, std::string_view why) {
  int unacknowledged = 0;
  return why == std::strerror(ECONNRESET) || why == std::strerror(EPIPE) ||
         (why.empty() && ioctl(socket, SIOCOUTQ, &unacknowledged) == 0 && unacknowledged > 0);
}

}  // namespace

struct Dialer::Exchange {
  CallId id = 0;
  Call call;
  std::deque<Buffer> unsent;
  size_t peers_tried = 0;
  bool has_written = false;
  // A server may refuse a request before it has all of it, so the reply is still read.
  bool cannot_write = false;
  bool has_heard = false;
  bool has_told_head = false;
  bool is_paused = false;
  std::optional<HeadAndBody> parser{std::in_place};
  std::string unparsed;

  Result<> parse(std::string_view bytes) {
    has_heard = true;
    if (!unparsed.empty()) bytes = unparsed.append(bytes);
    while (!bytes.empty() && !parser->is_done()) {
      error_code error;
      bytes.remove_prefix(parser->put(boost::asio::buffer(bytes.data(), bytes.size()), error));
      if (error == http::error::need_more && bytes.size() <= kLongestHead) break;
      if (error) return fail(Code::kInternal, "the reply is not HTTP/1.1: {}", error.message());
      if (parser->is_done() && parser->head.status / 100 == 1) parser.emplace();
    }
    unparsed = std::string(bytes);
    return {};
  }
};

struct Dialer::Connection {
  ClientSocket socket;
  std::shared_ptr<Destination> to;
  size_t peer = 0;
  // Null while it is idle.
  std::unique_ptr<Exchange> exchange;
  Time quiet_since;
  bool is_established = false;
  uint32_t watched = 0;
};

Dialer::Dialer(int alarm) : epoll_(epoll_create1(EPOLL_CLOEXEC)), read_space_(kReadSize) {
  // By its edge, so that it need not be read.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = alarm}};
  RATEIO_CHECK(epoll_ctl(epoll_.number(), EPOLL_CTL_ADD, alarm, &event) == 0);
}

Dialer::~Dialer() = default;

void Dialer::send(CallId id, Call call) {
  auto exchange = std::make_unique<Exchange>();
  exchange->id = id;
  exchange->unsent = encode(call);
  exchange->call = std::move(call);
  std::vector<int>& idle = exchange->call.to->idle;
  if (idle.empty()) {
    dial(std::move(exchange));
    return;
  }
  Connection& connection = *connections_.at(idle.back());
  idle.pop_back();
  connection.exchange = std::move(exchange);
  connection.quiet_since = now();
  calls_[id] = &connection;
  write(connection);
}

void Dialer::dial(std::unique_ptr<Exchange> exchange) {
  const std::shared_ptr<Destination> to = exchange->call.to;
  while (true) {
    to->current %= to->peers.size();
    Result<ClientSocket> socket = ClientSocket::open(to->peers[to->current]);
    ++exchange->peers_tried;
    if (socket) {
      const int descriptor = socket->descriptor();
      probe_when_quiet(descriptor);
      auto& connection = connections_[descriptor] = std::make_unique<Connection>(
          std::move(*socket), to, to->current, std::move(exchange), now());
      calls_[connection->exchange->id] = connection.get();
      watch(*connection);
      return;
    }
    ++to->current;
    if (exchange->peers_tried < to->peers.size()) continue;
    progress_.push_back(
        {.call = exchange->id, .end = End::kUnreachable, .why = socket.error().message});
    return;
  }
}

void Dialer::watch(Connection& connection) {
  const Exchange* exchange = connection.exchange.get();
  uint32_t events = EPOLLIN;
  const bool is_connecting = connection.watched == 0 && !connection.is_established;
  if (is_connecting || connection.socket.is_blocked()) events |= EPOLLOUT;
  // Not watched at all, since a hang-up is always reported.
  if (exchange != nullptr && exchange->is_paused) events = 0;
  const uint32_t before = std::exchange(connection.watched, events);
  if (before == events) return;
  int operation = before == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  if (events == 0) operation = EPOLL_CTL_DEL;
  epoll_event event{.events = events, .data = {.fd = connection.socket.descriptor()}};
  RATEIO_CHECK(epoll_ctl(epoll_.number(), operation, event.data.fd, &event) == 0);
}

void Dialer::write(Connection& connection) {
  Exchange& exchange = *connection.exchange;
  while (!exchange.unsent.empty() && !exchange.cannot_write) {
    Buffer& part = exchange.unsent.front();
    const Result<size_t> count = connection.socket.write(part.view());
    if (!count && !exchange.has_written) {
      fail_call(connection, End::kUnread, count.error().message);
      return;
    }
    exchange.cannot_write = !count;
    if (count.value_or(0) == 0) break;
    exchange.has_written = connection.is_established = true;
    connection.quiet_since = now();
    part = part.slice(*count, part.size() - *count);
    if (part.empty()) exchange.unsent.pop_front();
  }
  watch(connection);
}

void Dialer::read(Connection& connection) {
  const Result<std::optional<size_t>> count = connection.socket.read(read_space_);
  if (count && !*count) return;
  if (!connection.exchange) {
    close(connection);
    return;
  }
  Exchange& exchange = *connection.exchange;
  const bool is_closed = !count || **count == 0;
  if (is_closed) {
    error_code error = http::error::partial_message;
    if (count && exchange.parser->is_header_done()) exchange.parser->put_eof(error);
    if (!exchange.parser->is_done()) {
      const std::string why = count ? "" : count.error().message;
      const bool is_unread =
          !exchange.has_heard &&
          (!exchange.unsent.empty() || was_left_unread(connection.socket.descriptor(), why));
      fail_call(connection, is_unread ? End::kUnread : End::kBroken,
                count ? "it closed the connection" : why);
      return;
    }
  } else if (const Result<> parsed = exchange.parse({read_space_.data(), **count}); !parsed) {
    fail_call(connection, End::kBroken, parsed.error().message);
    return;
  }
  connection.quiet_since = now();
  HeadAndBody& parser = *exchange.parser;
  if (!parser.is_header_done()) return;
  Progress& progress = progress_.emplace_back(exchange.id);
  if (!std::exchange(exchange.has_told_head, true)) progress.head = parser.head;
  progress.body = std::exchange(parser.body, {});
  if (!parser.is_done()) return;
  progress.end = End::kWhole;
  // After a stream llama-server hangs up with no notice.
  const bool was_stream = parser.head.content_type.starts_with("text/event-stream");
  release(connection, !is_closed && !was_stream && parser.keep_alive() && exchange.unsent.empty() &&
                          exchange.unparsed.empty());
}

void Dialer::release(Connection& connection, bool is_reusable) {
  if (!is_reusable) {
    close(connection);
    return;
  }
  calls_.erase(connection.exchange->id);
  connection.exchange.reset();
  connection.to->idle.push_back(connection.socket.descriptor());
  watch(connection);
}

void Dialer::fail_call(Connection& connection, End end, std::string why) {
  std::unique_ptr<Exchange> exchange = std::move(connection.exchange);
  calls_.erase(exchange->id);
  Destination& to = *exchange->call.to;
  if (!connection.is_established) {
    end = End::kUnreachable;
    if (to.current == connection.peer) ++to.current;
  }
  close(connection);
  if (end == End::kUnreachable && exchange->peers_tried < to.peers.size()) {
    dial(std::move(exchange));
    return;
  }
  // Those that have been idle for longer are no better.
  while (end == End::kUnread && !to.idle.empty()) close(*connections_.at(to.idle.back()));
  progress_.push_back({.call = exchange->id, .end = end, .why = std::move(why)});
}

void Dialer::close(Connection& connection) {
  const int descriptor = connection.socket.descriptor();
  if (connection.exchange) calls_.erase(connection.exchange->id);
  std::erase(connection.to->idle, descriptor);
  // A worker that is being started shares the socket for a moment, which would keep it watched.
  epoll_ctl(epoll_.number(), EPOLL_CTL_DEL, descriptor, nullptr);
  connections_.erase(descriptor);
}

void Dialer::cancel(CallId id) {
  if (const auto found = calls_.find(id); found != calls_.end()) close(*found->second);
}

void Dialer::set_paused(CallId id, bool is_paused) {
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  found->second->exchange->is_paused = is_paused;
  found->second->quiet_since = now();
  watch(*found->second);
}

void Dialer::sweep() {
  const Time time = now();
  if (time < next_sweep_) return;
  next_sweep_ = time + kSweepInterval;
  std::vector<Connection*> late;
  for (const auto& [descriptor, connection] : connections_) {
    Duration limit = kLongestIdle;
    if (const Exchange* exchange = connection->exchange.get()) {
      if (exchange->is_paused) continue;
      const Call& call = exchange->call;
      limit = connection->is_established ? call.idle_timeout : call.connect_timeout;
    }
    if (time - connection->quiet_since > limit) late.push_back(connection.get());
  }
  for (Connection* connection : late) {
    if (connection->exchange) {
      fail_call(*connection, End::kSilent, "it did not answer in time");
    } else {
      close(*connection);
    }
  }
}

std::vector<Dialer::Progress> Dialer::poll(Time until) {
  using std::chrono::milliseconds;
  const Time time = now();
  const Duration wait = progress_.empty() && until > time ? until - time : Duration::zero();
  std::array<epoll_event, 128> events;  // NOLINT(*-member-init)
  const int count = epoll_wait(
      epoll_.number(), events.data(), events.size(),
      static_cast<int>(std::chrono::ceil<milliseconds>(std::min(wait, kLongestIdle)).count()));
  for (int i = 0; i < count; ++i) {
    auto found = connections_.find(events[i].data.fd);
    if (found != connections_.end() && (events[i].events & ~EPOLLOUT) != 0) {
      read(*found->second);
      found = connections_.find(events[i].data.fd);
    }
    if (found != connections_.end() && found->second->exchange) write(*found->second);
  }
  sweep();
  return std::exchange(progress_, {});
}

}  // namespace rateio::net
