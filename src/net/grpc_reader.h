#pragma once

#include <array>
#include <expected>

#include "base/units.h"
#include "net/http_message.h"

namespace rateio::net {

// Gathers one gRPC call's headers and one message into a request. It does no I/O.
class GrpcReader {
 public:
  // `peer` must outlive it and its request.
  explicit GrpcReader(Bytes max_message, HttpScreen screen = {}, std::string_view peer = {})
      : max_message_(max_message), screen_(std::move(screen)), request_{.peer = peer} {}

  void add_header(std::string_view name, std::string_view value);
  const HttpRequest& head() const { return request_; }
  std::string_view target() const { return request_.target; }
  // Returns how many of the bytes belong to the message.
  size_t feed(std::string_view bytes);

  bool has_begun() const { return prefix_filled_ > 0; }
  // The message is whole, or there is a problem.
  bool is_done() const;
  // About the memory that it holds, but for a message that has `room`.
  size_t footprint() const { return 2 * head_size_ + (request_.room ? 0 : request_.body.size()); }

  // Call it once, when is_done() or the client has no more to send. See inflate_if_cheap().
  std::expected<HttpRequest, HttpProblem> take();

 private:
  void begin_message();

  Bytes max_message_;
  HttpScreen screen_;
  HttpRequest request_;
  size_t head_size_ = 0;
  // Whether the message is compressed, then its length, big-endian.
  std::array<uint8_t, 5> prefix_{};
  size_t prefix_filled_ = 0;
  size_t filled_ = 0;
  std::optional<HttpProblem> problem_;
};

// The bytes that go before an uncompressed message of this size.
std::string grpc_prefix(uint32_t size);

}  // namespace rateio::net
