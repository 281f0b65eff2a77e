// Straight on epoll, whose timer descriptor wakes it within microseconds of when a call is due.
#include "net/client.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "base/check.h"
#include "base/clock.h"

namespace rateio::net {
namespace {

constexpr size_t kReadSize = size_t{256} * 1024;
constexpr size_t kMostWaiting = 1'000'000;
constexpr int kMostTries = 5;

void watch(const Descriptor& epoll, int operation, int descriptor, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = descriptor}};
  RATEIO_CHECK(epoll_ctl(epoll.number(), operation, descriptor, &event) == 0);
}

}  // namespace

struct Client::Connection {
  size_t channel;
  ClientSocket socket;
  std::unique_ptr<ClientProtocol> protocol;
  // It is in its channel's with_room.
  bool listed = false;
  bool watches_writes = false;
};

Client::Client(Peer peer, size_t channels, size_t max_connections_each)
    : peer_(std::move(peer)),
      max_connections_(max_connections_each),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      timer_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)),
      channels_(channels),
      read_space_(kReadSize) {
  // By its edge, so that an expired timer need not be read.
  watch(epoll_, EPOLL_CTL_ADD, timer_.number(), EPOLLIN | EPOLLET);
}

Client::~Client() = default;

Result<> Client::open(size_t channel) {
  auto owner =
      std::make_unique<Connection>(channel, RATEIO_TRY(ClientSocket::open(peer_)),
                                   peer_.url.grpc ? make_grpc_protocol() : make_http_protocol());
  Connection& connection = *owner;
  connections_[connection.socket.descriptor()] = std::move(owner);
  connection.watches_writes = true;
  watch(epoll_, EPOLL_CTL_ADD, connection.socket.descriptor(), EPOLLIN | EPOLLOUT);
  ++channels_[channel].open;
  use_.connections = std::max(use_.connections, connections_.size());
  set_listed(connection, true);
  return {};
}

void Client::set_listed(Connection& connection, bool listed) {
  if (std::exchange(connection.listed, listed) == listed) return;
  std::vector<int>& list = channels_[connection.channel].with_room;
  if (listed) {
    list.push_back(connection.socket.descriptor());
  } else {
    list.erase(
        std::ranges::find(list | std::views::reverse, connection.socket.descriptor()).base() - 1);
  }
}

bool Client::can_start(size_t channel) const {
  return !channels_[channel].with_room.empty() || channels_[channel].open < max_connections_;
}

void Client::send(size_t channel, CallId call, const ClientRequest& request) {
  std::deque<CallId>& waiting = channels_[channel].waiting;
  if (!can_start(channel)) ++use_.held_back;
  if (waiting.size() >= kMostWaiting) {
    replies_.push_back(
        {.call = call, .text = "a million requests already wait for a connection", .at = now()});
    return;
  }
  calls_[call] = {channel, &request};
  if (waiting.empty() && can_start(channel)) {
    start(call);
  } else {
    waiting.push_back(call);
  }
}

void Client::start(CallId id) {
  Call& call = calls_.at(id);
  const size_t channel = call.channel;
  const std::vector<int>& with_room = channels_[channel].with_room;
  if (with_room.empty()) {
    if (const Result<> opened = open(channel); !opened) {
      ++use_.unopened;
      use_.unopened_because = opened.error().message;
      calls_.erase(id);
      replies_.push_back(
          {.call = id, .text = "cannot connect: " + opened.error().message, .at = now()});
      return;
    }
  }
  call.connection = connections_.at(with_room.back()).get();
  ++call.tries;
  call.connection->protocol->begin(id, *call.request);
  flush(*call.connection);
  // A spare, so that the next call need not wait for a handshake.
  if (with_room.empty() && can_start(channel)) std::ignore = open(channel);
}

void Client::start_waiting() {
  for (size_t channel = 0; channel < channels_.size(); ++channel) {
    std::deque<CallId>& waiting = channels_[channel].waiting;
    for (; !waiting.empty(); waiting.pop_front()) {
      if (!calls_.contains(waiting.front())) continue;
      if (!can_start(channel)) break;
      start(waiting.front());
    }
  }
}

void Client::cancel(CallId call) {
  const auto entry = calls_.extract(call);
  if (!entry) {
    std::erase_if(replies_, [&](const ClientReply& reply) { return reply.call == call; });
  } else if (Connection* connection = entry.mapped().connection) {
    connection->protocol->cancel(call);
    flush(*connection);
  }
}

void Client::note_replies_from(size_t first) {
  // As every gRPC client does, since a proxy that retires a connection refuses its last calls.
  const auto is_withheld = [&](const ClientReply& reply) {
    const auto found = calls_.find(reply.call);
    if (found == calls_.end()) return true;
    Call& call = found->second;
    if (!reply.unseen || call.tries == kMostTries) return false;
    call.connection = nullptr;
    channels_[call.channel].waiting.push_back(reply.call);
    return true;
  };
  const auto withheld = std::ranges::remove_if(replies_ | std::views::drop(first), is_withheld);
  replies_.erase(withheld.begin(), withheld.end());
  for (ClientReply& reply : replies_ | std::views::drop(first)) {
    reply.at = now();
    calls_.erase(reply.call);
  }
}

void Client::close(Connection& connection, std::string_view why) {
  const size_t first = replies_.size();
  for (const CallId call : connection.protocol->calls()) {
    replies_.push_back({.call = call, .text = std::string(why)});
  }
  // With no input, this gives up only the replies that are whole already.
  std::ignore = connection.protocol->receive({}, replies_);
  note_replies_from(first);
  set_listed(connection, false);
  --channels_[connection.channel].open;
  connections_.erase(connection.socket.descriptor());
}

void Client::flush(Connection& connection) {
  const Result<> written = [&]() -> Result<> {
    while (true) {
      const std::string_view bytes = RATEIO_TRY(connection.protocol->unsent());
      const size_t count = bytes.empty() ? 0 : RATEIO_TRY(connection.socket.write(bytes));
      if (count == 0) return {};
      connection.protocol->mark_sent(count);
    }
  }();
  if (!written || connection.protocol->is_spent()) {
    close(connection, written ? "" : written.error().message);
    return;
  }
  set_listed(connection, connection.protocol->has_room());
  const bool blocked = connection.socket.is_blocked();
  if (std::exchange(connection.watches_writes, blocked) != blocked) {
    watch(epoll_, EPOLL_CTL_MOD, connection.socket.descriptor(),
          blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
  }
}

void Client::serve(Connection& connection) {
  const size_t first = replies_.size();
  const Result<> read = [&]() -> Result<> {
    const std::optional<size_t> count = RATEIO_TRY(connection.socket.read(read_space_));
    if (!count) return {};
    if (*count > 0) return connection.protocol->receive({read_space_.data(), *count}, replies_);
    connection.protocol->receive_end(replies_);
    return fail(Code::kUnavailable, "the server closed the connection without answering");
  }();
  note_replies_from(first);
  if (read) {
    flush(connection);
  } else {
    close(connection, read.error().message);
  }
}

void Client::wake_at(Time time) {
  if (std::exchange(timer_due_, time) == time) return;
  const int64_t nanoseconds = time.time_since_epoch().count();
  const itimerspec due{
      .it_value = {.tv_sec = nanoseconds / 1'000'000'000, .tv_nsec = nanoseconds % 1'000'000'000}};
  RATEIO_CHECK(timerfd_settime(timer_.number(), TFD_TIMER_ABSTIME, &due, nullptr) == 0);
}

void Client::poll(Time until, std::vector<ClientReply>& replies) {
  start_waiting();
  const bool may_sleep = replies_.empty() && now() < until;
  if (may_sleep) wake_at(until);
  std::array<epoll_event, 64> events;  // NOLINT(*-member-init)
  const int count = epoll_wait(epoll_.number(), events.data(), events.size(), may_sleep ? -1 : 0);
  for (int i = 0; i < count; ++i) {
    const auto found = connections_.find(events[i].data.fd);
    if (found != connections_.end()) serve(*found->second);
    // The rest will still be ready after the call that has come due.
    if (may_sleep && now() >= until) break;
  }
  replies.clear();
  replies.swap(replies_);
}

}  // namespace rateio::net
