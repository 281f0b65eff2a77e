#include "net/http_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <cstdlib>

#include "base/text.h"
#include "net/allowance.h"
#include "net/compression.h"

namespace rateio::net {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using Text = boost::beast::string_view;

HttpProblem describe(const error_code& error, Bytes max_body) {
  if (error == http::error::body_limit) return body_too_large(max_body);
  if (error == http::error::header_limit) return head_too_large();
  return {400, fmt::format("this is not a valid HTTP/1.1 request: {}", error.message())};
}

}  // namespace

// Beast reads the head and any chunks. A body of known length goes around it.
class HttpReader::Parser final : public http::basic_parser<true> {
 public:
  explicit Parser(Bytes max_body) {
    header_limit(kMaxHead);
    body_limit(max_body.count);
    request.headers.reserve(8);
  }

  HttpRequest request;
  size_t body_filled = 0;
  std::string chunks;
  bool expects_continue = false;

 protected:
  void on_request_impl(http::verb /*verb*/, Text method, Text target, int version,
                       error_code& /*error*/) override {
    request.method = method;
    request.target = target;
    request.is_http_1_0 = version == 10;
  }

  void on_field_impl(http::field field, Text name, Text value, error_code& error) override {
    if (request.headers.size() == kMostHeaders) error = http::error::header_limit;
    if (field == http::field::expect) expects_continue = equal_ignoring_case(value, "100-continue");
    request.headers.emplace_back(name, value);
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text bytes, error_code& /*error*/) override {
    chunks += bytes;
    return bytes.size();
  }

  // NOLINTBEGIN(readability-named-parameter): nothing to do for these
  void on_response_impl(int, Text, int, error_code&) override {}
  void on_trailer_field_impl(http::field, Text, Text, error_code&) override {}
  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  size_t on_body_impl(Text, error_code&) override { return 0; }
  void on_chunk_header_impl(uint64_t, Text, error_code&) override {}
  void on_finish_impl(error_code&) override {}
  // NOLINTEND(readability-named-parameter)
};

HttpReader::HttpReader(Bytes max_body, HttpScreen screen, std::string_view peer)
    : max_body_(max_body),
      screen_(std::move(screen)),
      peer_(peer),
      parser_(std::make_unique<Parser>(max_body)) {}

HttpReader::~HttpReader() = default;

std::expected<size_t, HttpProblem> HttpReader::feed(std::string_view bytes) try {
  // Some clients follow a body with a line break of their own.
  size_t used = has_started() ? 0 : std::min(bytes.find_first_not_of("\r\n"), bytes.size());
  while (used < bytes.size() && !is_done()) {
    const std::string_view rest = bytes.substr(used);
    if (const std::span<char> space = body_space(); !space.empty()) {
      const size_t count = rest.copy(space.data(), space.size());
      fill_body(count);
      return used + count;
    }
    const bool had_head = has_head();
    error_code error;
    const size_t count = parser_->put(boost::asio::const_buffer(rest.data(), rest.size()), error);
    used += count;
    if (error == http::error::need_more) {
      if (bytes.size() - used < kMaxHead) break;
      error = http::error::header_limit;
    }
    if (error) return std::unexpected(describe(error, max_body_));
    if (!had_head && has_head()) RATEIO_TRY(begin_body());
    if (const auto& room = parser_->request.room;
        room && parser_->chunked() && !room->resize(parser_->chunks.capacity())) {
      return std::unexpected(no_room_in(*room));
    }
  }
  return used;
} catch (const std::bad_alloc&) {
  return std::unexpected(out_of_memory());
}

std::expected<void, HttpProblem> HttpReader::begin_body() {
  HttpRequest& request = parser_->request;
  request.peer = peer_;
  const bool chunked = parser_->chunked();
  if (!chunked && request.header("Transfer-Encoding")) {
    return std::unexpected(HttpProblem{400, "the only supported Transfer-Encoding is chunked"});
  }
  const size_t size = parser_->content_length().value_or(0);
  if (screen_ &&
      (chunked || size > kCheapBody || (size > 0 && request.header("Content-Encoding")))) {
    if (auto problem = screen_(request, size)) return std::unexpected(std::move(*problem));
  }
  request.body = allocate_body(size);
  return {};
}

std::span<char> HttpReader::body_space() const {
  const Buffer& body = parser_->request.body;
  return std::span(body.data(), body.size()).subspan(parser_->body_filled);
}

void HttpReader::fill_body(size_t count) { parser_->body_filled += count; }

bool HttpReader::has_started() const { return parser_->got_some(); }

bool HttpReader::has_head() const { return parser_->is_header_done(); }

bool HttpReader::is_done() const {
  return has_head() && (parser_->chunked() ? parser_->is_done() : body_space().empty());
}

const std::string& HttpReader::target() const { return parser_->request.target; }

const HttpRequest& HttpReader::head() const { return parser_->request; }

size_t HttpReader::footprint() const { return head().room ? 0 : head().body.size(); }

void HttpReader::reset() { parser_ = std::make_unique<Parser>(max_body_); }

bool HttpReader::take_expectation() {
  return has_head() && std::exchange(parser_->expects_continue, false);
}

std::expected<HttpRequest, HttpProblem> HttpReader::take() try {
  const std::unique_ptr<Parser> parser =
      std::exchange(parser_, std::make_unique<Parser>(max_body_));
  HttpRequest request = std::move(parser->request);
  request.keep_alive = parser->keep_alive();
  if (parser->chunked()) request.body = Buffer::copy_of(parser->chunks);
  RATEIO_TRY(inflate_if_cheap(request, request.header("Content-Encoding").value_or(""), max_body_));
  return request;
} catch (const std::bad_alloc&) {
  return std::unexpected(out_of_memory());
}

// Filling it with zeros would let a few bytes of headers cost the loop's thread a whole body.
Buffer allocate_body(size_t size) {
  constexpr size_t kPage = 4096;
  if (size <= kPage) return Buffer::allocate(size);
  char* data = static_cast<char*>(std::malloc(size + Buffer::kPadding));
  if (data == nullptr) throw std::bad_alloc();
  std::fill_n(data + size, Buffer::kPadding, '\0');
  return {std::shared_ptr<void>(data, std::free), data, size};
}

HttpProblem out_of_memory() { return {500, "the server ran out of memory for this request"}; }

HttpProblem head_too_large() {
  return {431, fmt::format("the request's headers pass the limit of {}, or of {} headers",
                           to_string(Bytes{HttpReader::kMaxHead}), HttpReader::kMostHeaders)};
}

HttpProblem body_too_large(Bytes limit) {
  return {413, fmt::format("the request body is too large: the limit is {} (limits.request_size)",
                           to_string(limit))};
}

HttpProblem no_room_in(const Lease& room) {
  return {.status = 503,
          .message = fmt::format("this tenant is already sending the limit of {} of request bodies "
                                 "at once (limits.queued_size); retry later",
                                 to_string(room.limit())),
          .invites_retry = true};
}

HttpProblem stalled(int seconds) {
  return {408, fmt::format("the request stalled for {} s", seconds)};
}

std::expected<void, HttpProblem> inflate_if_cheap(HttpRequest& request, std::string_view coding,
                                                  Bytes limit) {
  std::string name = lower(coding);
  if (name.empty() || name == "identity" || request.body.empty()) return {};
  if (name != "gzip" && name != "x-gzip" && name != "deflate") {
    return std::unexpected(HttpProblem{
        415, fmt::format("the encoding {} is not supported; use gzip or deflate", quote(coding)),
        request.target});
  }
  request.coding = std::move(name);
  const Bytes cheap{HttpReader::kCheapBody};
  if (Bytes{request.body.size()} > cheap) return {};
  auto inflated = inflate_body(request, std::min(limit, cheap));
  if (!inflated && inflated.error().status == 413 && cheap < limit) return {};
  return inflated;
}

std::expected<void, HttpProblem> inflate_body(HttpRequest& request, Bytes limit) {
  if (request.coding.empty()) return {};
  Result<Buffer> body = decompress(request.body.view(), limit);
  if (!body) {
    return std::unexpected(HttpProblem{body.error().code == Code::kTooLarge ? 413 : 400,
                                       body.error().message, request.target});
  }
  request.body = *std::move(body);
  request.coding.clear();
  return {};
}

}  // namespace rateio::net
