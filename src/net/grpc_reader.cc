#include "net/grpc_reader.h"

#include "net/http_reader.h"

namespace rateio::net {

void GrpcReader::add_header(std::string_view name, std::string_view value) {
  // HTTP/2 counts 32 bytes for each header besides its text.
  head_size_ += name.size() + value.size() + 32;
  if (head_size_ > HttpReader::kMaxHead || request_.headers.size() == HttpReader::kMostHeaders) {
    problem_ = head_too_large();
  } else if (name == ":path") {
    request_.target = value;
  } else if (name == ":method") {
    request_.method = value;
  } else if (!name.starts_with(':')) {
    request_.headers.reserve(8);
    request_.headers.emplace_back(name, value);
  }
}

size_t GrpcReader::feed(std::string_view bytes) {
  const size_t before = prefix_filled_ + filled_;
  while (!problem_ && !bytes.empty() && prefix_filled_ < prefix_.size()) {
    prefix_[prefix_filled_++] = bytes.front();
    bytes.remove_prefix(1);
    if (prefix_filled_ == prefix_.size()) begin_message();
  }
  if (const Buffer& body = request_.body; !body.empty()) {
    filled_ += bytes.copy(body.data() + filled_, body.size() - filled_);
  }
  return prefix_filled_ + filled_ - before;
}

void GrpcReader::begin_message() try {
  uint64_t size = 0;
  for (size_t i = 1; i < prefix_.size(); ++i) size = size << 8 | prefix_[i];
  if (size > max_message_.count) {
    problem_ = body_too_large(max_message_);
  } else if (screen_ && (size > HttpReader::kCheapBody || prefix_[0] != 0)) {
    problem_ = screen_(request_, size);
  }
  if (!problem_) request_.body = allocate_body(size);
} catch (const std::bad_alloc&) {
  problem_ = out_of_memory();
}

bool GrpcReader::is_done() const {
  return problem_ || (prefix_filled_ == prefix_.size() && filled_ == request_.body.size());
}

std::expected<HttpRequest, HttpProblem> GrpcReader::take() try {
  if (problem_) return std::unexpected(*problem_);
  if (!is_done()) return std::unexpected(HttpProblem{400, "the call ended before its message did"});
  if (prefix_[0] != 0) {
    const auto coding = request_.header("grpc-encoding").value_or("");
    RATEIO_TRY(inflate_if_cheap(request_, coding, max_message_));
  }
  return std::move(request_);
} catch (const std::bad_alloc&) {
  return std::unexpected(out_of_memory());
}

std::string grpc_prefix(uint32_t size) {
  std::string prefix(1, '\0');
  for (const int shift : {24, 16, 8, 0}) prefix += static_cast<char>(size >> shift);
  return prefix;
}

}  // namespace rateio::net
