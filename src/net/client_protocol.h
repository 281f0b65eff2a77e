// The client's side of one connection, as bytes in and bytes out. It does no I/O.
#pragma once

#include <memory>

#include "net/client_message.h"

namespace rateio::net {

class ClientProtocol {
 public:
  virtual ~ClientProtocol() = default;

  // Whether begin() may be called now.
  virtual bool has_room() const = 0;
  // Nothing is in flight and nothing more can be, so the connection should be closed.
  virtual bool is_spent() const = 0;
  // The calls that have begun and have had no reply.
  virtual std::vector<CallId> calls() const = 0;

  // `request` must outlive the connection, or over HTTP only its call.
  virtual void begin(CallId call, const ClientRequest& request) = 0;
  // The call will get no reply.
  virtual void cancel(CallId call) = 0;

  // What to write next. Until mark_sent(), asking again gives the same bytes.
  virtual Result<std::string_view> unsent() = 0;
  virtual void mark_sent(size_t count) = 0;

  // Adds the replies that `bytes` complete. After an error the connection is beyond use.
  virtual Result<> receive(std::string_view bytes, std::vector<ClientReply>& replies) = 0;
  // The server has closed the connection, which is how some replies end.
  virtual void receive_end(std::vector<ClientReply>& replies) = 0;
};

std::unique_ptr<ClientProtocol> make_http_protocol();
std::unique_ptr<ClientProtocol> make_grpc_protocol();

}  // namespace rateio::net
