// HTTP/1.1 calls to many servers, from one thread that is never blocked. Unlike Client it hands a
// reply over as it comes, can hold one back, and says whether a failed call reached its server.
#pragma once

#include <unordered_map>
#include <vector>

#include "base/buffer.h"
#include "net/client_message.h"
#include "net/client_socket.h"

namespace rateio::net {

// One server, whose connections are kept between calls.
struct Destination {
  // Tried in turn, from the one that worked last.
  std::vector<Peer> peers;
  size_t current = 0;
  // The dialer's own: descriptors, the last used at the back.
  std::vector<int> idle;
};

struct ReplyHead {
  int status = 0;
  std::string content_type;
  std::string retry_after;
  // Inference-Header-Content-Length.
  std::string json_size;
  std::optional<uint64_t> length;
};

class Dialer {
 public:
  struct Call {
    // With at least one peer.
    std::shared_ptr<Destination> to;
    // What follows the URL's prefix, escaped.
    std::string path;
    ClientHeaders headers;
    // With none it is a GET.
    std::vector<Buffer> body;
    Duration connect_timeout{};
    // How long the server may neither read nor write.
    Duration idle_timeout{};
  };

  enum class End {
    kNotYet,
    kWhole,
    // After these two it is safe to send it again: there was no connection, or the server closed
    // it without having read the request.
    kUnreachable,
    kUnread,
    kBroken,
    kSilent,
  };

  // What has become of a call since the last.
  struct Progress {
    CallId call = 0;
    std::optional<ReplyHead> head;
    std::string body;
    End end = End::kNotYet;
    std::string why;
  };

  // poll() also returns when `alarm`, an eventfd, is written to.
  explicit Dialer(int alarm);
  ~Dialer();

  void send(CallId id, Call call);
  // These two are harmless once the call has ended. A paused reply backs up into its server.
  void cancel(CallId id);
  void set_paused(CallId id, bool is_paused);

  // Time limits are only as exact as the calls of this are frequent.
  std::vector<Progress> poll(Time until);

 private:
  struct Exchange;
  struct Connection;

  void dial(std::unique_ptr<Exchange> exchange);
  void watch(Connection& connection);
  void write(Connection& connection);
  // Each of these may destroy the connection.
  void read(Connection& connection);
  void release(Connection& connection, bool is_reusable);
  void fail_call(Connection& connection, End end, std::string why);
  void close(Connection& connection);
  void sweep();

  Descriptor epoll_;
  std::unordered_map<int, std::unique_ptr<Connection>> connections_;
  std::unordered_map<CallId, Connection*> calls_;
  std::vector<Progress> progress_;
  std::vector<char> read_space_;
  Time next_sweep_;
};

}  // namespace rateio::net
