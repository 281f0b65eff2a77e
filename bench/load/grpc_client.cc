// A unary gRPC call straight over HTTP/2. gRPC's own client costs as much as the server under test.
#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/check.h"
#include "base/text.h"
#include "load/client.h"

namespace rateio::bench {
namespace {

// Wide enough that flow control never holds back an answer.
constexpr int32_t kReceiveWindow = 1 << 30;

std::string_view as_text(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

nghttp2_nv header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(),
          NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE};
}

Result<> checked(nghttp2_ssize status) {
  if (status >= 0) return {};
  return fail(Code::kInternal, "HTTP/2 failed: {}", nghttp2_strerror(static_cast<int>(status)));
}

// What precedes a message: a byte that says "not compressed", then its length, big-endian.
std::string prefix_for(std::string_view message) {
  std::string prefix(1, '\0');
  for (int shift = 24; shift >= 0; shift -= 8) prefix += static_cast<char>(message.size() >> shift);
  return prefix;
}

class GrpcClient final : public Client {
 public:
  GrpcClient(std::string authority, std::string method, std::string_view message)
      : authority_(std::move(authority)),
        method_(std::move(method)),
        prefix_(prefix_for(message)),
        message_(message) {
    nghttp2_session_callbacks* callbacks = nullptr;
    RATEIO_CHECK(nghttp2_session_callbacks_new(&callbacks) == 0);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session* session = nullptr;
    RATEIO_CHECK(nghttp2_session_client_new(&session, callbacks, this) == 0);
    session_.reset(session);
    nghttp2_session_callbacks_del(callbacks);

    const nghttp2_settings_entry window{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kReceiveWindow};
    RATEIO_CHECK(nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, &window, 1) == 0);
    RATEIO_CHECK(
        nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, kReceiveWindow) == 0);
  }

  Result<> begin_request() override {
    call_ = {.body = {prefix_, message_}};
    const std::array headers{header(":method", "POST"),
                             header(":scheme", "http"),
                             header(":path", method_),
                             header(":authority", authority_),
                             header("content-type", "application/grpc"),
                             header("te", "trailers")};
    const nghttp2_data_provider2 body{.read_callback = read_body};
    return checked(nghttp2_submit_request2(session_.get(), nullptr, headers.data(), headers.size(),
                                           &body, nullptr));
  }

  // Gathers every frame that is ready, so that a call leaves in one write.
  Result<std::string_view> unsent() override {
    while (true) {
      const uint8_t* frame = nullptr;
      const nghttp2_ssize size = nghttp2_session_mem_send2(session_.get(), &frame);
      RATEIO_TRY(checked(size));
      if (size == 0) return unsent_;
      unsent_.append(as_text(frame, static_cast<size_t>(size)));
    }
  }

  void mark_sent(size_t count) override { unsent_.erase(0, count); }

  Result<bool> receive(std::string_view bytes) override {
    RATEIO_TRY(checked(nghttp2_session_mem_recv2(
        session_.get(), reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size())));
    if (!std::exchange(call_.closed, false)) return false;
    if (call_.status == "0") return true;
    if (call_.status.empty()) {
      return fail(Code::kInternal, "the call ended with no grpc-status (HTTP/2 says {})",
                  nghttp2_http2_strerror(call_.stream_error));
    }
    return fail(Code::kInternal, "the server answered grpc-status {}: {}", printable(call_.status),
                printable(call_.message));
  }

 private:
  struct Call {
    // What is left to send.
    std::array<std::string_view, 2> body;
    std::string status;
    std::string message;
    bool closed = false;
    uint32_t stream_error = 0;
  };

  static Call& call_of(void* client) { return static_cast<GrpcClient*>(client)->call_; }

  static nghttp2_ssize read_body(nghttp2_session* /*session*/, int32_t /*stream*/, uint8_t* out,
                                 size_t room, uint32_t* flags, nghttp2_data_source* /*source*/,
                                 void* client) {
    size_t written = 0;
    size_t left = 0;
    for (std::string_view& part : call_of(client).body) {
      const size_t count = part.copy(reinterpret_cast<char*>(out) + written, room - written);
      part.remove_prefix(count);
      written += count;
      left += part.size();
    }
    if (left == 0) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<nghttp2_ssize>(written);
  }

  static int on_header(nghttp2_session* /*session*/, const nghttp2_frame* /*frame*/,
                       const uint8_t* name, size_t name_size, const uint8_t* value,
                       size_t value_size, uint8_t /*flags*/, void* client) {
    const std::string_view key = as_text(name, name_size);
    if (key == "grpc-status") call_of(client).status = as_text(value, value_size);
    if (key == "grpc-message") call_of(client).message = as_text(value, value_size);
    return 0;
  }

  static int on_close(nghttp2_session* /*session*/, int32_t /*stream*/, uint32_t error,
                      void* client) {
    call_of(client).closed = true;
    call_of(client).stream_error = error;
    return 0;
  }

  std::string authority_;
  std::string method_;
  std::string prefix_;
  std::string_view message_;
  Call call_;
  std::string unsent_;
  std::unique_ptr<nghttp2_session, decltype(&nghttp2_session_del)> session_{nullptr,
                                                                            nghttp2_session_del};
};

}  // namespace

std::unique_ptr<Client> make_grpc_client(std::string authority, std::string method,
                                         std::string_view message) {
  return std::make_unique<GrpcClient>(std::move(authority), std::move(method), message);
}

}  // namespace rateio::bench
