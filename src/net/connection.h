// Private to the server: it brings in Asio, which is slow to compile.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <unordered_map>

#include "net/commons.h"
#include "net/http_reader.h"
#include "net/http_server.h"
#include "net/inbox.h"
#include "net/link.h"
#include "net/workroom.h"

namespace rateio::net {

// Longer than load balancers keep an idle connection, so that it is they who close it.
inline constexpr int kIdleSeconds = 900;
// Less than this within a stall's time is a stall.
inline constexpr size_t kLeastProgress = size_t{32} << 10;

// One client's socket. Every call comes from its loop's thread.
class Connection {
 public:
  virtual ~Connection() = default;

  virtual void start() = 0;
  // Tells the client of the problem, and closes.
  virtual void refuse(const HttpProblem& problem) = 0;
  // The same, but it closes at once, unless it has since become busy.
  virtual void evict(const HttpProblem& problem) = 0;
  // Called every second, in place of a timer for each request.
  virtual void tick() = 0;
  // Closes once the requests in flight are answered.
  virtual void drain() = 0;
};

// A connection's client, and what counts against them.
struct Guest {
  Link link;
  Roster::Place place;
  // That of the first valid key that it has shown.
  Party party = Party::kStranger;
  std::shared_ptr<Lease> buffers;
};

// What the connections of one thread share. Only that thread touches it, but to post work.
struct Loop final : Roster::Host {
  Loop(HttpHandler& own_handler, HttpServer::Options own_options, Workroom& own_workroom)
      : handler(own_handler), options(std::move(own_options)), workroom(own_workroom) {}

  // While draining, slow clients get less time, so that they cannot hold the server past the 30 s
  // that Kubernetes allows by default.
  int stall_seconds() const { return draining ? 5 : 30; }
  int head_seconds() const { return draining ? 5 : 10; }
  int linger_seconds() const { return draining ? 1 : 10; }
  bool progress_counts() const { return draining_seconds < 20; }

  // Learns whose the connection is, unless that is known. That party may have too many.
  std::optional<HttpProblem> recognise(Guest& guest, const HttpRequest& head) const;
  // The connection now holds this much for a client that is slow to send or to read.
  std::optional<HttpProblem> hold(Guest& guest, size_t size) const;

  HttpScreen screen() const;
  HttpResponse explain(const HttpProblem& problem) const;

  // Running out of memory for one request's tensors fails that request alone.
  void respond(HttpExchange& exchange, std::move_only_function<HttpResponse()>& make) const;
  void handle(HttpRequest request, const std::shared_ptr<HttpExchange>& exchange);

  // Ends a connection's life: what is pending on its socket fails, and lets go of it.
  void close(Guest& guest);
  void evict(uint64_t id, std::string why) override;

  HttpHandler& handler;
  const HttpServer::Options options;
  Workroom& workroom;
  boost::asio::io_context context{1};
  Inbox inbox{context};
  // By the ids of their places.
  std::unordered_map<uint64_t, std::shared_ptr<Connection>> connections;
  // No connection is kept after its answer.
  bool leaving = false;
  bool draining = false;
  int draining_seconds = 0;

 private:
  void handle_aside(HttpRequest request, const std::shared_ptr<HttpExchange>& exchange);

  bool burst_pending_ = false;
  // The work in the requests that were ready together.
  size_t burst_work_ = 0;
};

std::shared_ptr<Connection> make_http_connection(Loop& loop, Guest guest);
std::shared_ptr<Connection> make_grpc_connection(Loop& loop, Guest guest);
// Shakes hands, and then gives its place in the loop to one of the others.
std::shared_ptr<Connection> make_tls_connection(Loop& loop, Guest guest);

inline std::shared_ptr<Connection> make_connection(Loop& loop, Guest guest) {
  return (loop.options.grpc ? make_grpc_connection : make_http_connection)(loop, std::move(guest));
}

}  // namespace rateio::net
