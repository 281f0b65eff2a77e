#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/buffer.h"
#include "base/units.h"

namespace rateio::net {

class Lease;

struct HttpRequest {
  std::string method;
  std::string target;
  std::vector<std::pair<std::string, std::string>> headers;
  // Followed by Buffer::kPadding readable bytes.
  Buffer body;
  // When the server had all of it, which may be long before its handler does.
  Time arrived;
  bool keep_alive = true;
  // Its client knows no chunks.
  bool is_http_1_0 = false;
  // The client's IP address, or nothing on a Unix socket. Valid only within the handler.
  std::string_view peer;
  // The body's content coding, if that is yet to be undone. A handler never sees one.
  std::string coding;
  // Counts a large body against its sender, for as long as the request lasts.
  std::shared_ptr<Lease> room;

  // The first header of that name, in any letter case.
  std::optional<std::string_view> header(std::string_view name) const;

  // The target's path, split at slashes and then percent-decoded, without empty segments.
  std::vector<std::string> path() const;
};

struct HttpField {
  std::string_view name;  // A literal.
  std::string value;
};

struct HttpResponse {
  // A response may be a stream of parts, which is never compressed. Only the first part's status
  // and headers count, and the last part's trailers.
  enum class Part { kWhole, kNotLast, kLast };

  int status = 200;
  // The server adds the length and the coding.
  std::vector<HttpField> headers;
  // Sent one after another, without being copied.
  std::vector<Buffer> body;
  // Only gRPC sends these.
  std::vector<HttpField> trailers;
  // Held until the response has been sent or its client has gone.
  std::shared_ptr<const void> keep_until_sent;
  Part part = Part::kWhole;

  // Requires a value with no line break.
  void add_header(std::string_view name, std::string value);

  // Of the body.
  size_t size() const;
  // About the memory that it takes, unless `keep_until_sent` stands for that.
  size_t footprint() const;

  // For HTTP/1.1: the status line and all headers, up to the blank line. A stream that is not
  // chunked ends with its connection.
  std::string head(bool keep_alive, bool is_chunked) const;
};

// Why a request could not be read.
struct HttpProblem {
  int status = 400;
  std::string message;
  // Of the request, if that much of it was read. Not set for gRPC.
  std::string target;
  // The server is only too busy for it now.
  bool invites_retry = false;
};

// May refuse a request by its head, before a costly body is taken in, or else set its `room`. The
// size is 0 if it is not known.
using HttpScreen = std::function<std::optional<HttpProblem>(HttpRequest& head, size_t size)>;

// The way back to the client of one request. Call respond() or respond_later() exactly once, or
// respond_later() once for each part of a stream.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  // Only from within the handler.
  virtual void respond(HttpResponse response) = 0;

  // From any thread. `make` runs on the connection's thread, unless the client has gone.
  virtual void respond_later(std::move_only_function<HttpResponse()> make) = 0;

  // As respond_later(), for a whole response that takes long to make if `size` is large. `make` may
  // then run on another thread.
  virtual void respond_at_length(size_t /*size*/, std::move_only_function<HttpResponse()> make) {
    respond_later(std::move(make));
  }

  // Only from within the handler. Called if the client goes before all of the response is ready.
  virtual void on_disconnect(std::move_only_function<void()> callback) = 0;
};

}  // namespace rateio::net
