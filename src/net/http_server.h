#pragma once

#include <functional>
#include <memory>

#include "base/units.h"
#include "net/http_message.h"
#include "net/listener.h"
#include "net/party.h"

namespace rateio::net {

// What a server does with requests. Each is called on the server's threads, and must not block.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  virtual void handle(HttpRequest request, const std::shared_ptr<HttpExchange>& exchange) = 0;

  // The HttpScreen for requests whose body is large, compressed or of unknown length.
  virtual std::optional<HttpProblem> screen(const HttpRequest& /*head*/) { return std::nullopt; }

  // Whose request this is, by its head. It must count no failure, since the request may need no
  // key.
  virtual Party identify(const HttpRequest& /*head*/) { return {}; }

  // What decoding it takes, in bytes of JSON.
  virtual size_t work_in(const HttpRequest& request) { return request.body.size(); }

  // For gRPC: whether this call takes any number of messages. Each is then handled as a request,
  // and has one response: with Part::kNotLast, or else it ends the call. See net/grpc_pipeline.h.
  virtual bool takes_many(std::string_view /*target*/) { return false; }

  // Called by each thread every second, and when it begins to drain.
  virtual void tick(bool /*is_draining*/) {}

  // Called once a thread has handled the requests that were ready together.
  virtual void after_burst() {}

  virtual HttpResponse explain(const HttpProblem& problem) = 0;
};

struct Commons;
class TlsIdentity;

// What a server needs for TLS. Each is called on the server's threads, and must not block.
class TlsKeeper {
 public:
  struct Failure {
    std::string_view reason;
    // The client had to show a certificate, and showed none or one that was refused.
    bool lacks_certificate = false;
    bool has_bad_certificate = false;
  };

  virtual ~TlsKeeper() = default;

  // For a new connection, which keeps it to its end.
  virtual std::shared_ptr<const TlsIdentity> identity() = 0;
  // Not for a client that only connected and left.
  virtual void note_failed_handshake(std::string_view peer, const Failure& failure) = 0;
};

// HTTP/1.1 or gRPC on a fixed number of threads. A connection stays on the one it was given to.
class HttpServer {
 public:
  struct Options {
    unsigned threads = 1;
    Bytes max_body = mebibytes(1);
    uint32_t max_connections = 1000;
    // gRPC calls over HTTP/2, in place of HTTP/1.1. A request's body is then its one message.
    bool grpc = false;
    // Costly requests are handled on other threads, so that they hold up no connection.
    bool has_workroom = false;
    // Null gives it its own.
    std::shared_ptr<Commons> commons;
    // Null for plain text. It must outlive the server, and the process must ignore SIGPIPE.
    TlsKeeper* tls = nullptr;
  };

  // Serves at once. `handler` must outlive the server, and the server every HttpExchange.
  HttpServer(Listener listener, HttpHandler& handler, const Options& options);
  // Drains and waits.
  ~HttpServer();

  // Goes on serving, but each HTTP/1 answer ends its connection. A client that is told so cannot
  // be sending its next request just as drain() closes it.
  void leave();
  // Stops accepting, and closes each connection once its requests in flight are answered.
  void drain();
  // Requires drain(). Returns when the last connection has closed.
  void wait();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::net
