// HTTP/1.1 from the client's side: a request at a time.
#include <fmt/format.h>

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <optional>

#include "net/client_protocol.h"

namespace rateio::net {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using Text = boost::beast::string_view;

constexpr uint32_t kLongestHead = 64 * 1024;

// Keeps the status and the start of the body.
class ReplyParser final : public http::basic_parser<false> {
 public:
  explicit ReplyParser(const ClientRequest& request) : request_(request), keep_(request.keep) {
    header_limit(kLongestHead);
    body_limit(boost::none);
    eager(true);
  }

  ClientReply reply{.kind = ClientReply::Kind::kHttp};
  bool is_abandoned = false;

 protected:
  void on_response_impl(int code, Text /*reason*/, int /*version*/,
                        error_code& /*error*/) override {
    reply.status = code;
    if (!reply.succeeded()) keep_ = kLongestRefusal;
  }

  size_t on_body_impl(Text body, error_code& /*error*/) override {
    reply.text.append(body.data(), std::min(body.size(), keep_ - reply.text.size()));
    if (request_.on_body && reply.succeeded() && !is_abandoned) {
      is_abandoned = !request_.on_body({body.data(), body.size()});
    }
    return body.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text body, error_code& error) override {
    return on_body_impl(body, error);
  }

  // NOLINTBEGIN(readability-named-parameter)
  void on_request_impl(http::verb, Text, Text, int, error_code&) override {}
  void on_field_impl(http::field, Text, Text, error_code&) override {}
  void on_trailer_field_impl(http::field, Text, Text, error_code&) override {}
  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, Text, error_code&) override {}
  void on_finish_impl(error_code&) override {}
  // NOLINTEND(readability-named-parameter)

 private:
  const ClientRequest& request_;
  size_t keep_;
};

class HttpProtocol final : public ClientProtocol {
 public:
  bool has_room() const override { return !parser_ && !spent_; }
  bool is_spent() const override { return spent_; }
  std::vector<CallId> calls() const override {
    return parser_ ? std::vector{call_} : std::vector<CallId>();
  }

  void begin(CallId call, const ClientRequest& request) override {
    call_ = call;
    request_ = &request;
    unsent_ = request.bytes;
    parser_.emplace(request);
  }

  // Hanging up is the only way that HTTP/1.1 has.
  void cancel(CallId /*call*/) override {
    parser_.reset();
    unsent_ = {};
    spent_ = true;
  }

  Result<std::string_view> unsent() override { return unsent_; }
  void mark_sent(size_t count) override { unsent_.remove_prefix(count); }

  Result<> receive(std::string_view bytes, std::vector<ClientReply>& replies) override {
    if (!unparsed_.empty()) bytes = unparsed_.append(bytes);
    while (parser_ && !bytes.empty()) {
      error_code error;
      bytes.remove_prefix(parser_->put(boost::asio::buffer(bytes.data(), bytes.size()), error));
      if (parser_->is_abandoned) {
        finish(replies);
        break;
      }
      if (error == http::error::need_more) break;
      if (error) {
        return fail(Code::kUnavailable,
                    "the reply is not HTTP/1.1 ({}); for a gRPC port write grpc://, and for TLS "
                    "https://",
                    error.message());
      }
      if (!parser_->is_done()) continue;
      if (parser_->reply.status / 100 == 1) {
        parser_.emplace(*request_);
      } else {
        finish(replies);
      }
    }
    if (!parser_ && !bytes.empty()) spent_ = true;
    unparsed_ = std::string(bytes);
    return {};
  }

  void receive_end(std::vector<ClientReply>& replies) override {
    if (!parser_ || !parser_->is_header_done()) return;
    error_code error;
    parser_->put_eof(error);
    if (!error) finish(replies);
  }

 private:
  void finish(std::vector<ClientReply>& replies) {
    // After a stream llama-server hangs up with no notice, which would lose the next call.
    const bool was_stream = request_->on_body && parser_->chunked();
    // A server may refuse a request before all of it has been sent.
    spent_ = was_stream || parser_->is_abandoned || !parser_->keep_alive() || !unsent_.empty();
    unsent_ = {};
    parser_->reply.call = call_;
    replies.push_back(std::move(parser_->reply));
    parser_.reset();
  }

  CallId call_ = 0;
  const ClientRequest* request_ = nullptr;
  std::string_view unsent_;
  // Present while a call is in flight.
  std::optional<ReplyParser> parser_;
  std::string unparsed_;
  bool spent_ = false;
};

}  // namespace

ClientRequest make_http_request(const Url& url, std::string_view path, const ClientHeaders& headers,
                                std::string_view body) {
  std::string bytes =
      fmt::format("{} {}{} HTTP/1.1\r\n", body.empty() ? "GET" : "POST", url.prefix, path);
  if (!std::ranges::contains(headers, "host", &ClientHeaders::value_type::first)) {
    bytes += fmt::format("host: {}\r\n", to_string(url.address));
  }
  for (const auto& [name, value] : headers) bytes += fmt::format("{}: {}\r\n", name, value);
  if (!body.empty()) bytes += fmt::format("content-length: {}\r\n", body.size());
  bytes.append("\r\n").append(body);
  return {.bytes = std::move(bytes)};
}

std::unique_ptr<ClientProtocol> make_http_protocol() { return std::make_unique<HttpProtocol>(); }

}  // namespace rateio::net
