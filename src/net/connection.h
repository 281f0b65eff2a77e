// Private to the server: it brings in Asio, which is slow to compile.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <unordered_set>

#include "net/http_reader.h"
#include "net/http_server.h"
#include "net/inbox.h"
#include "net/link.h"

namespace rateio::net {

// Longer than load balancers keep an idle connection, so that it is they who close it.
inline constexpr int kIdleSeconds = 900;

class Connection;

// What the connections of one thread share. Only that thread touches it, but to post work.
struct Loop {
  HttpHandler& handler;
  HttpServer::Options options;
  std::atomic<uint32_t>& open_connections;
  boost::asio::io_context context{1};
  Inbox inbox{context};
  std::unordered_set<std::shared_ptr<Connection>> connections;
  // No connection is kept after its answer.
  bool leaving = false;
  bool draining = false;
  int draining_seconds = 0;
  bool burst_pending = false;

  // While draining, slow clients get less time, so that they cannot hold the server past the 30 s
  // that Kubernetes allows by default.
  int stall_seconds() const { return draining ? 5 : 30; }
  int linger_seconds() const { return draining ? 1 : 10; }
  bool progress_counts() const { return draining_seconds < 20; }

  HttpScreen screen() {
    return [this](const HttpRequest& head) { return handler.screen(head); };
  }

  // Running out of memory for one request's tensors fails that request alone.
  void respond(HttpExchange& exchange, std::move_only_function<HttpResponse()>& make) {
    try {
      exchange.respond(make());
    } catch (const std::bad_alloc&) {
      exchange.respond(handler.explain(out_of_memory()));
    }
  }

  void handle(HttpRequest request, const std::shared_ptr<HttpExchange>& exchange) {
    try {
      handler.handle(std::move(request), exchange);
    } catch (const std::bad_alloc&) {
      exchange->respond(handler.explain(out_of_memory()));
    }
    if (std::exchange(burst_pending, true)) return;
    // Posted work queues behind the reads that are already complete.
    boost::asio::post(context, [this] {
      burst_pending = false;
      handler.after_burst();
    });
  }

  // Ends a connection's life: what is pending on its socket fails, and lets go of it.
  void close(const std::shared_ptr<Connection>& connection, Link& link) {
    link.close();
    --open_connections;
    connections.erase(connection);
  }
};

// One client's socket. Every call comes from its loop's thread.
class Connection {
 public:
  virtual ~Connection() = default;

  virtual void start() = 0;
  // Tells the client of the problem, and closes.
  virtual void refuse(const HttpProblem& problem) = 0;
  // Called every second, in place of a timer for each request.
  virtual void tick() = 0;
  // Closes once the requests in flight are answered.
  virtual void drain() = 0;
};

std::shared_ptr<Connection> make_http_connection(Loop& loop, Link link);
std::shared_ptr<Connection> make_grpc_connection(Loop& loop, Link link);
// Shakes hands, and then gives its place in the loop to one of the others.
std::shared_ptr<Connection> make_tls_connection(Loop& loop, Link link);

inline std::shared_ptr<Connection> make_connection(Loop& loop, Link link) {
  return (loop.options.grpc ? make_grpc_connection : make_http_connection)(loop, std::move(link));
}

}  // namespace rateio::net
