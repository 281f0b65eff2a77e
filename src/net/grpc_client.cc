// Unary gRPC calls from the client's side, straight over HTTP/2.
#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <unordered_map>

#include "base/check.h"
#include "net/client_protocol.h"
#include "net/grpc_reader.h"

namespace rateio::net {
namespace {

// Wide enough that flow control never holds back an answer.
constexpr int32_t kReceiveWindow = 1 << 30;
constexpr size_t kLargestSend = size_t{256} * 1024;
constexpr size_t kMostCallsAtOnce = 1024;
constexpr size_t kPrefixSize = 5;

std::string_view view_of(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

uint8_t* bytes_of(const std::string& text) {
  return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
}

std::optional<int> parse_status(std::string_view text) {
  int status = 0;
  if (std::from_chars(text.begin(), text.end(), status).ec != std::errc()) return std::nullopt;
  return status;
}

class GrpcProtocol final : public ClientProtocol {
 public:
  GrpcProtocol() {
    nghttp2_session_callbacks* callbacks = nullptr;
    RATEIO_CHECK(nghttp2_session_callbacks_new(&callbacks) == 0);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session* session = nullptr;
    RATEIO_CHECK(nghttp2_session_client_new(&session, callbacks, this) == 0);
    session_.reset(session);
    nghttp2_session_callbacks_del(callbacks);

    const std::array<nghttp2_settings_entry, 2> settings{
        {{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kReceiveWindow},
         {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}}};
    RATEIO_CHECK(nghttp2_submit_settings(session, 0, settings.data(), settings.size()) == 0);
    RATEIO_CHECK(nghttp2_session_set_local_window_size(session, 0, 0, kReceiveWindow) == 0);
  }

  bool has_room() const override {
    const size_t allowed = nghttp2_session_get_remote_settings(
        session_.get(), NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    return calls_.size() < std::min(allowed, kMostCallsAtOnce) && takes_calls();
  }

  bool is_spent() const override { return calls_.empty() && !takes_calls(); }

  std::vector<CallId> calls() const override {
    std::vector<CallId> ids;
    ids.reserve(calls_.size());
    for (const auto& [stream, call] : calls_) ids.push_back(call.id);
    return ids;
  }

  void begin(CallId call, const ClientRequest& request) override {
    fields_.clear();
    for (const auto& [name, value] : request.headers) {
      fields_.push_back({bytes_of(name), bytes_of(value), name.size(), value.size(),
                         NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE});
    }
    const nghttp2_data_provider2 body{.read_callback = read_body};
    const int32_t stream = nghttp2_submit_request2(session_.get(), nullptr, fields_.data(),
                                                   fields_.size(), &body, nullptr);
    RATEIO_CHECK(stream > 0);
    calls_[stream] = {.id = call, .unsent = request.bytes, .keep = request.keep};
  }

  void cancel(CallId call) override {
    const auto found =
        std::ranges::find(calls_, call, [](const auto& entry) { return entry.second.id; });
    if (found == calls_.end()) return;
    nghttp2_submit_rst_stream(session_.get(), NGHTTP2_FLAG_NONE, found->first, NGHTTP2_CANCEL);
    calls_.erase(found);
  }

  // Gathers the frames that are ready, so that a call leaves in one write.
  Result<std::string_view> unsent() override {
    if (sent_ == frames_.size()) {
      frames_.clear();
      sent_ = 0;
      while (frames_.size() < kLargestSend) {
        const uint8_t* frame = nullptr;
        const nghttp2_ssize size = nghttp2_session_mem_send2(session_.get(), &frame);
        if (size < 0) return broken(size);
        if (size == 0) break;
        frames_.append(view_of(frame, static_cast<size_t>(size)));
      }
    }
    return std::string_view(frames_).substr(sent_);
  }

  void mark_sent(size_t count) override { sent_ += count; }

  Result<> receive(std::string_view bytes, std::vector<ClientReply>& replies) override {
    if (!std::exchange(has_heard_, true) && bytes.starts_with("HTTP/")) {
      return fail(Code::kUnavailable, "this port speaks HTTP/1.1, not gRPC; write http://");
    }
    const nghttp2_ssize used = nghttp2_session_mem_recv2(
        session_.get(), reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    receive_end(replies);
    if (used < 0) return broken(used);
    return {};
  }

  void receive_end(std::vector<ClientReply>& replies) override {
    std::ranges::move(finished_, std::back_inserter(replies));
    finished_.clear();
  }

 private:
  struct Call {
    CallId id = 0;
    std::string_view unsent;
    size_t keep = 0;
    std::optional<int> http_status;
    std::optional<int> grpc_status;
    std::string message;
    std::string body;
  };

  static std::unexpected<Error> broken(nghttp2_ssize status) {
    return fail(Code::kUnavailable, "HTTP/2 failed: {}",
                nghttp2_strerror(static_cast<int>(status)));
  }

  bool takes_calls() const { return nghttp2_session_check_request_allowed(session_.get()) != 0; }

  // Null for a call that was cancelled or has had its reply.
  static Call* find(void* self, int32_t stream) {
    auto& calls = static_cast<GrpcProtocol*>(self)->calls_;
    const auto found = calls.find(stream);
    return found == calls.end() ? nullptr : &found->second;
  }

  void finish(int32_t stream, uint32_t error) {
    const auto entry = calls_.extract(stream);
    if (!entry) return;
    const Call& call = entry.mapped();
    ClientReply reply{.call = call.id};
    if (call.grpc_status) {
      reply.kind = ClientReply::Kind::kGrpc;
      reply.status = *call.grpc_status;
      reply.text = reply.succeeded() ? call.body.substr(std::min(kPrefixSize, call.body.size()))
                                     : percent_decode(call.message);
    } else if (call.http_status.value_or(200) != 200) {
      // From a proxy in front of the server.
      reply.kind = ClientReply::Kind::kHttp;
      reply.status = *call.http_status;
    } else {
      reply.text =
          std::string("the call ended with no gRPC status: ") + nghttp2_http2_strerror(error);
      reply.unseen = error == NGHTTP2_REFUSED_STREAM;
    }
    finished_.push_back(std::move(reply));
  }

  static nghttp2_ssize read_body(nghttp2_session* /*session*/, int32_t stream, uint8_t* out,
                                 size_t room, uint32_t* flags, nghttp2_data_source* /*source*/,
                                 void* self) {
    Call* call = find(self, stream);
    if (!call) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    const size_t count = call->unsent.copy(reinterpret_cast<char*>(out), room);
    call->unsent.remove_prefix(count);
    if (call->unsent.empty()) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<nghttp2_ssize>(count);
  }

  static int on_header(nghttp2_session* /*session*/, const nghttp2_frame* frame,
                       const uint8_t* name, size_t name_size, const uint8_t* value,
                       size_t value_size, uint8_t /*flags*/, void* self) {
    Call* call = find(self, frame->hd.stream_id);
    if (!call) return 0;
    const std::string_view key = view_of(name, name_size);
    const std::string_view text = view_of(value, value_size);
    if (key == ":status") call->http_status = parse_status(text);
    if (key == "grpc-status") call->grpc_status = parse_status(text);
    if (key == "grpc-message") call->message = text.substr(0, kLongestRefusal);
    return 0;
  }

  static int on_data(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t stream,
                     const uint8_t* data, size_t size, void* self) {
    if (Call* call = find(self, stream)) {
      call->body.append(
          view_of(data, std::min(size, kPrefixSize + call->keep - call->body.size())));
    }
    return 0;
  }

  // A refusal may end a call while its request is still being sent, so with its stream still open.
  static int on_frame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* self) {
    const bool may_end = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    if (may_end && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0) {
      static_cast<GrpcProtocol*>(self)->finish(frame->hd.stream_id, NGHTTP2_NO_ERROR);
    }
    return 0;
  }

  static int on_close(nghttp2_session* /*session*/, int32_t stream, uint32_t error, void* self) {
    static_cast<GrpcProtocol*>(self)->finish(stream, error);
    return 0;
  }

  std::unordered_map<int32_t, Call> calls_;
  std::vector<ClientReply> finished_;
  std::vector<nghttp2_nv> fields_;
  std::string frames_;
  size_t sent_ = 0;
  bool has_heard_ = false;
  std::unique_ptr<nghttp2_session, decltype(&nghttp2_session_del)> session_{nullptr,
                                                                            nghttp2_session_del};
};

}  // namespace

ClientRequest make_grpc_request(const Url& url, std::string_view path, const ClientHeaders& headers,
                                std::string_view message) {
  ClientRequest request{.bytes = grpc_prefix(static_cast<uint32_t>(message.size())).append(message),
                        .headers = {{":authority", to_string(url.address)},
                                    {":method", "POST"},
                                    {":scheme", url.tls ? "https" : "http"},
                                    {":path", std::string(path)},
                                    {"content-type", "application/grpc"},
                                    {"te", "trailers"}}};
  for (const auto& header : headers) {
    if (header.first == "host") {
      request.headers.front().second = header.second;
    } else {
      request.headers.push_back(header);
    }
  }
  return request;
}

std::unique_ptr<ClientProtocol> make_grpc_protocol() { return std::make_unique<GrpcProtocol>(); }

}  // namespace rateio::net
