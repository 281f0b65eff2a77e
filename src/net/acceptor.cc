#include "net/acceptor.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

namespace rateio::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Tcp = asio::ip::tcp;

// For an evicted connection to close, and for any other trouble to pass.
constexpr Duration kShortRest = std::chrono::milliseconds(1);
constexpr Duration kLongRest = std::chrono::milliseconds(50);

// A listener on "::" sees an IPv4 client as "::ffff:10.0.0.7".
std::string peer_text_of(const Tcp::endpoint& peer) {
  if (peer.data()->sa_family == AF_UNIX) return {};
  const asio::ip::address address = peer.address();
  if (address.is_v4() || !address.to_v6().is_v4_mapped()) return address.to_string();
  return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).to_string();
}

// Read each time, since prlimit can change it.
uint64_t descriptor_limit() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

int hold_descriptor() { return eventfd(0, EFD_CLOEXEC); }

}  // namespace

Acceptor::Acceptor(Listener listener, std::vector<Loop*> loops)
    : loops_(std::move(loops)),
      options_(loops_.front()->options),
      roster_(options_.commons->roster),
      scope_(roster_.add_listener(options_.max_connections)),
      socket_(loops_.front()->context),
      timer_(loops_.front()->context),
      last_descriptor_(hold_descriptor()) {
  // A Unix socket passes for one of IPv4: nothing that is done with it depends on its family.
  const Tcp family = listener.address().host.contains(':') ? Tcp::v6() : Tcp::v4();
  socket_.assign(family, listener.release());
  socket_.non_blocking(true);
  accept();
}

Acceptor::~Acceptor() {
  if (last_descriptor_ >= 0) ::close(last_descriptor_);
}

void Acceptor::close() {
  error_code ignored;
  std::ignore = socket_.close(ignored);
}

void Acceptor::accept() {
  if (!socket_.is_open()) return;
  if (roster_.is_behind()) {
    pause(kShortRest);
    return;
  }
  if (last_descriptor_ < 0) last_descriptor_ = hold_descriptor();
  Loop& loop = *loops_[next_loop_++ % loops_.size()];
  socket_.async_accept(loop.context, peer_, [this, &loop](error_code error, Socket socket) {
    if (!socket_.is_open()) return;
    if (!error) {
      hand_to(loop, std::move(socket));
      accept();
    } else if (error.value() == EMFILE || error.value() == ENFILE) {
      // The kernel says so even when nobody is waiting.
      socket_.async_wait(Tcp::acceptor::wait_read, [this](error_code) { recover(); });
    } else {
      warn("cannot accept connections: " + error.message());
      pause(kLongRest);
    }
  });
}

void Acceptor::hand_to(Loop& loop, Socket socket) {
  error_code ignored;
  std::ignore = socket.set_option(Tcp::no_delay(true), ignored);
  std::ignore = socket.non_blocking(true, ignored);
  Roster::Entry entry = roster_.enter(scope_, loop, descriptor_limit(), now());
  if (entry.shortage) warn(*entry.shortage + ", so it closes idle ones or refuses new ones");
  if (!entry.is_refused) entry.shortage.reset();
  const uint64_t id = entry.place.id();
  const auto make = options_.tls != nullptr ? make_tls_connection : make_connection;
  auto connection =
      make(loop, {Link(std::move(socket), peer_text_of(peer_)), std::move(entry.place)});
  asio::post(loop.context,
             [&loop, id, connection = std::move(connection), why = std::move(entry.shortage)] {
               loop.connections.emplace(id, connection);
               connection->start();
               if (why) connection->refuse({.status = 503, .message = *why, .invites_retry = true});
             });
}

// Something other than connections has used the descriptors up, and a client is waiting.
void Acceptor::recover() {
  if (!socket_.is_open()) return;
  if (const int probe = hold_descriptor(); probe >= 0) {
    ::close(probe);
    accept();
    return;
  }
  warn(Roster::why_no_descriptor() + ", so it closes idle ones or refuses new ones");
  if (!roster_.free_descriptors(now())) turn_away();
  pause(last_descriptor_ < 0 ? kLongRest : kShortRest);
}

// Only a client of plain HTTP can be told why without being waited for.
void Acceptor::turn_away() {
  if (last_descriptor_ < 0) return;
  ::close(last_descriptor_);
  const int client = accept4(socket_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
  if (client >= 0 && !options_.grpc && options_.tls == nullptr) {
    const HttpResponse response = loops_.front()->explain(
        {.status = 503, .message = Roster::why_no_descriptor(), .invites_retry = true});
    std::string text = response.head(false, false);
    for (const Buffer& part : response.body) text += part.view();
    send(client, text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    // Closing with bytes unread would reset the connection.
    recv(client, nullptr, HttpReader::kCheapBody, MSG_DONTWAIT | MSG_TRUNC);
  }
  if (client >= 0) ::close(client);
  last_descriptor_ = hold_descriptor();
}

void Acceptor::pause(Duration length) {
  timer_.expires_after(length);
  timer_.async_wait([this](error_code) { accept(); });
}

void Acceptor::warn(std::string_view what) {
  if (now() < next_warning_) return;
  next_warning_ = now() + std::chrono::minutes(1);
  log::warning("{}", what);
}

}  // namespace rateio::net
