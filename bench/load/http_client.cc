// Reads only an answer's status and length, so that the load costs less than any server's answer.
#include <algorithm>
#include <charconv>
#include <optional>

#include "base/text.h"
#include "load/client.h"

namespace rateio::bench {
namespace {

constexpr size_t kLongestHead = size_t{64} << 10;
constexpr std::string_view kLineEnd = "\r\n";
constexpr std::string_view kHeadEnd = "\r\n\r\n";

Result<size_t> content_length(std::string_view head) {
  constexpr std::string_view kName = "content-length:";
  for (size_t at = head.find(kLineEnd); at != std::string_view::npos;
       at = head.find(kLineEnd, at)) {
    at += kLineEnd.size();
    if (!equal_ignoring_case(head.substr(at, kName.size()), kName)) continue;
    const std::string_view value = trim(head.substr(at + kName.size()));
    size_t length = 0;
    if (std::from_chars(value.begin(), value.end(), length).ec == std::errc()) return length;
  }
  return fail(Code::kUnsupported, "the answer has no Content-Length: {}", quote(head));
}

class HttpClient final : public Client {
 public:
  explicit HttpClient(std::function<std::string_view()> next) : next_(std::move(next)) {}

  Result<> begin_request() override {
    unsent_ = next_();
    head_.clear();
    body_left_.reset();
    return {};
  }

  Result<std::string_view> unsent() override { return unsent_; }

  void mark_sent(size_t count) override { unsent_.remove_prefix(count); }

  Result<bool> receive(std::string_view bytes) override {
    if (!body_left_) bytes = RATEIO_TRY(receive_head(bytes));
    if (!body_left_) return false;
    if (bytes.size() > *body_left_) {
      return fail(Code::kInvalid, "the answer is longer than its Content-Length");
    }
    *body_left_ -= bytes.size();
    return *body_left_ == 0;
  }

 private:
  // Returns what follows the head in `bytes`, and sets body_left_ once the head is whole.
  Result<std::string_view> receive_head(std::string_view bytes) {
    const size_t before = head_.size();
    head_.append(bytes.substr(0, kLongestHead - before));
    const size_t end = head_.find(kHeadEnd);
    if (end == std::string::npos) {
      if (head_.size() < kLongestHead) return std::string_view();
      return fail(Code::kTooLarge, "the answer's head is over {} bytes", kLongestHead);
    }
    const std::string_view head = std::string_view(head_).substr(0, end);
    const std::string_view body = bytes.substr(end + kHeadEnd.size() - before);
    if (!head.starts_with("HTTP/1.1 200")) {
      return fail(Code::kInternal, "the server answered {}: {}",
                  quote(head.substr(0, head.find(kLineEnd))), printable(body.substr(0, 300)));
    }
    body_left_ = RATEIO_TRY(content_length(head));
    return body;
  }

  std::function<std::string_view()> next_;
  std::string_view unsent_;
  std::string head_;
  std::optional<size_t> body_left_;
};

}  // namespace

std::unique_ptr<Client> make_http_client(std::function<std::string_view()> next) {
  return std::make_unique<HttpClient>(std::move(next));
}

}  // namespace rateio::bench
