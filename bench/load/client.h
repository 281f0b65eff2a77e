#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"

namespace rateio::bench {

// One connection's side of a protocol, with one request in flight. It touches no socket.
class Client {
 public:
  virtual ~Client() = default;

  // Requires that the previous request has been answered.
  virtual Result<> begin_request() = 0;

  // What should be written now, possibly nothing. It is valid until the next call on this client.
  virtual Result<std::string_view> unsent() = 0;
  virtual void mark_sent(size_t count) = 0;

  // Takes bytes that were read, and says whether they completed an answer. Any answer but a
  // success is an error.
  virtual Result<bool> receive(std::string_view bytes) = 0;
};

// `next` gives a whole HTTP/1.1 request, head and body, which must outlive the client.
std::unique_ptr<Client> make_http_client(std::function<std::string_view()> next);

// Calls the unary `method`, such as "/package.Service/Call", with a serialised protobuf `message`,
// which must outlive the client.
std::unique_ptr<Client> make_grpc_client(std::string authority, std::string method,
                                         std::string_view message);

}  // namespace rateio::bench
