// Many calls at once to one server, over HTTP or gRPC, from one thread that is never blocked.
#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "net/client_protocol.h"
#include "net/client_socket.h"

namespace rateio::net {

// Calls travel on *channels*. Each has connections of its own, as separate programs would, and
// opens another whenever those that it has are full.
class Client {
 public:
  struct Use {
    // The most that were open at once, over all channels.
    size_t connections = 0;
    // Calls that had to wait, because their channel was at its limit.
    uint64_t held_back = 0;
    // Calls that failed because this machine would not give another socket, and why.
    uint64_t unopened = 0;
    std::string unopened_because;
  };

  Client(Peer peer, size_t channels, size_t max_connections_each);
  ~Client();

  // `request` must outlive the client, or over HTTP only its call. A call has exactly one reply,
  // unless it is cancelled.
  void send(size_t channel, CallId call, const ClientRequest& request);
  void cancel(CallId call);

  // Returns once the network has been served, `until` has come, or a signal has arrived.
  // `replies` is replaced.
  void poll(Time until, std::vector<ClientReply>& replies);

  const Use& use() const { return use_; }

 private:
  struct Connection;

  struct Channel {
    size_t open = 0;
    // The descriptors of connections with room, the last used at the back.
    std::vector<int> with_room;
    std::deque<CallId> waiting;
  };

  struct Call {
    size_t channel = 0;
    const ClientRequest* request = nullptr;
    // Null while it waits for one.
    Connection* connection = nullptr;
    int tries = 0;
  };

  Result<> open(size_t channel);
  bool can_start(size_t channel) const;
  void start(CallId id);
  void start_waiting();
  void serve(Connection& connection);
  // Each of these two may destroy the connection.
  void flush(Connection& connection);
  void close(Connection& connection, std::string_view why);
  void set_listed(Connection& connection, bool listed);
  void note_replies_from(size_t first);
  void wake_at(Time time);

  Peer peer_;
  size_t max_connections_;
  Descriptor epoll_;
  Descriptor timer_;
  Time timer_due_ = kNever;
  std::vector<Channel> channels_;
  std::unordered_map<int, std::unique_ptr<Connection>> connections_;
  // Every call that has had no reply.
  std::unordered_map<CallId, Call> calls_;
  std::vector<ClientReply> replies_;
  std::vector<char> read_space_;
  Use use_;
};

}  // namespace rateio::net
