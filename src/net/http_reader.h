#pragma once

#include <expected>
#include <memory>
#include <span>

#include "base/units.h"
#include "net/http_message.h"

namespace rateio::net {

// Turns one connection's bytes into requests, one at a time. It does no I/O.
class HttpReader {
 public:
  // The request line and headers together.
  static constexpr size_t kMaxHead = size_t{16} * 1024;
  static constexpr size_t kMostHeaders = 256;

  // A body up to this size costs less to read than a new connection would.
  static constexpr size_t kCheapBody = size_t{64} * 1024;

  // `peer` must outlive it and its requests.
  explicit HttpReader(Bytes max_body, HttpScreen screen = {}, std::string_view peer = {});
  ~HttpReader();

  // Returns how many bytes it used; offer the rest again, with more. It uses none past the end of a
  // request. After a problem the connection is beyond use.
  std::expected<size_t, HttpProblem> feed(std::string_view bytes);

  // Where the rest of the body belongs, if its length is known. To spare a copy, receive bytes
  // straight into it and then call fill_body().
  std::span<char> body_space() const;
  void fill_body(size_t count);

  bool has_started() const;
  bool has_head() const;
  bool is_done() const;
  // Of the request being read. Empty until its first line is complete.
  const std::string& target() const;

  // These two require has_head(). The second is what it holds of a body that has no `room`.
  const HttpRequest& head() const;
  size_t footprint() const;

  // True once for a request whose client waits for "100 Continue" before it sends the body.
  bool take_expectation();

  // Requires is_done(), and starts on the next request. See inflate_if_cheap().
  std::expected<HttpRequest, HttpProblem> take();
  // Lets go of the request being read.
  void reset();

 private:
  class Parser;

  std::expected<void, HttpProblem> begin_body();

  Bytes max_body_;
  HttpScreen screen_;
  std::string_view peer_;
  std::unique_ptr<Parser> parser_;
};

// For a body that is announced. The caller must write all of it before any is read.
Buffer allocate_body(size_t size);

HttpProblem out_of_memory();
HttpProblem head_too_large();
HttpProblem body_too_large(Bytes limit);
HttpProblem no_room_in(const Lease& room);
HttpProblem stalled(int seconds);

// Undoes the content coding of that name if the body is cheap both before and after. Otherwise it
// sets the request's `coding`, for inflate_body().
std::expected<void, HttpProblem> inflate_if_cheap(HttpRequest& request, std::string_view coding,
                                                  Bytes limit);
// Undoes the request's `coding`, if it has one.
std::expected<void, HttpProblem> inflate_body(HttpRequest& request, Bytes limit);

}  // namespace rateio::net
