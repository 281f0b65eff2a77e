#include "net/http_server.h"

#include <fmt/format.h>

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>

#include "base/log.h"
#include "net/connection.h"

namespace rateio::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Tcp = asio::ip::tcp;

// A listener on "::" sees an IPv4 client as "::ffff:10.0.0.7".
std::string peer_text_of(const Tcp::endpoint& peer) {
  if (peer.data()->sa_family == AF_UNIX) return {};
  const asio::ip::address address = peer.address();
  if (address.is_v4() || !address.to_v6().is_v4_mapped()) return address.to_string();
  return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).to_string();
}

// One thread and its connections. The thread ends once it is draining and has none.
struct Worker {
  Loop loop;
  asio::steady_timer timer{loop.context};
  std::jthread thread;

  void for_each_connection(void (Connection::*action)()) const {
    // The action may close the connection, which takes it out of the set.
    for (const auto& connection : std::vector(loop.connections.begin(), loop.connections.end())) {
      ((*connection).*action)();
    }
  }

  void tick() {
    if (loop.draining) ++loop.draining_seconds;
    loop.handler.tick(loop.draining);
    for_each_connection(&Connection::tick);
    if (loop.draining && loop.connections.empty()) {
      loop.inbox.stop();
      return;
    }
    timer.expires_after(std::chrono::seconds(1));
    timer.async_wait([this](error_code) { tick(); });
  }

  void drain() {
    loop.leaving = loop.draining = true;
    for_each_connection(&Connection::drain);
    timer.cancel();
  }
};

}  // namespace

class HttpServer::State {
 public:
  State(Listener listener, HttpHandler& handler, const Options& options)
      : max_connections_(options.max_connections),
        workers_(make_workers(handler, options)),
        acceptor_(workers_.front()->loop.context),
        pause_(workers_.front()->loop.context) {
    // A Unix socket passes for one of IPv4: nothing that is done with it depends on its family.
    const Tcp family = listener.address().host.contains(':') ? Tcp::v6() : Tcp::v4();
    acceptor_.assign(family, listener.release());
    accept();
    for (const auto& worker : workers_) {
      worker->tick();
      worker->thread = std::jthread([&loop = worker->loop] {
        pthread_setname_np(pthread_self(), loop.options.grpc ? "grpc" : "http");
        loop.context.run();
      });
    }
  }

  void leave() {
    for (const auto& worker : workers_) {
      asio::post(worker->loop.context, [&loop = worker->loop] { loop.leaving = true; });
    }
  }

  void drain() {
    asio::post(acceptor_.get_executor(), [this] {
      error_code ignored;
      std::ignore = acceptor_.close(ignored);
      for (const auto& worker : workers_) {
        asio::post(worker->loop.context, [&target = *worker] { target.drain(); });
      }
    });
  }

  void wait() {
    for (const auto& worker : workers_) {
      if (worker->thread.joinable()) worker->thread.join();
    }
  }

 private:
  std::vector<std::unique_ptr<Worker>> make_workers(HttpHandler& handler, const Options& options) {
    std::vector<std::unique_ptr<Worker>> workers;
    workers.reserve(options.threads);
    for (unsigned i = 0; i < options.threads; ++i) {
      // NOLINTNEXTLINE(modernize-make-unique): a loop cannot be moved into place
      workers.emplace_back(new Worker{.loop = {handler, options, open_connections_}});
    }
    return workers;
  }

  void accept() {
    Loop& loop = workers_[next_worker_++ % workers_.size()]->loop;
    acceptor_.async_accept(loop.context, peer_, [this, &loop](error_code error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) {
        pause(error);
        return;
      }
      failing_ = false;
      const bool too_many = ++open_connections_ > max_connections_;
      std::ignore = socket.set_option(Tcp::no_delay(true), error);
      std::ignore = socket.non_blocking(true, error);
      const auto make = loop.options.tls ? make_tls_connection : make_connection;
      const auto connection = make(loop, Link(std::move(socket), peer_text_of(peer_)));
      asio::post(loop.context, [&loop, connection, too_many, limit = max_connections_] {
        loop.connections.insert(connection);
        connection->start();
        if (too_many) {
          connection->refuse(
              {503,
               fmt::format("the server has its limit of {} connections open (limits.connections)",
                           limit)});
        }
      });
      accept();
    });
  }

  // With no descriptor to spare, accepting again at once would only spin.
  void pause(const error_code& error) {
    if (!std::exchange(failing_, true))
      log::warning("cannot accept connections: {}", error.message());
    pause_.expires_after(std::chrono::milliseconds(50));
    pause_.async_wait([this](error_code) { accept(); });
  }

  const uint32_t max_connections_;
  std::atomic<uint32_t> open_connections_ = 0;
  std::vector<std::unique_ptr<Worker>> workers_;

  // Owned by the first worker's thread.
  asio::basic_socket_acceptor<Tcp, Executor> acceptor_;
  Tcp::endpoint peer_;
  asio::steady_timer pause_;
  size_t next_worker_ = 0;
  bool failing_ = false;
};

HttpServer::HttpServer(Listener listener, HttpHandler& handler, const Options& options)
    : state_(std::make_unique<State>(std::move(listener), handler, options)) {}

HttpServer::~HttpServer() {
  drain();
  wait();
}

void HttpServer::drain() { state_->drain(); }

void HttpServer::leave() { state_->leave(); }

void HttpServer::wait() { state_->wait(); }

}  // namespace rateio::net
