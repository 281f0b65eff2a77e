#include "net/http2_session.h"

#include <nghttp2/nghttp2.h>

#include <array>

#include "base/check.h"
#include "base/text.h"

namespace rateio::net {
namespace {

constexpr uint32_t kMaxCalls = 1024;
constexpr uint32_t kCallWindow = 16 << 20;
constexpr int32_t kConnectionWindow = 64 << 20;
// Every expired deadline resets a stream, so nghttp2's own limit of 33 a second would cut off an
// honest client just when the server is slow.
constexpr uint64_t kResetsPerSecond = 10'000;
// A call has a few at most, so only a client that provokes frames and reads none comes near it.
constexpr size_t kMostUnsentFrames = size_t{8} * kMaxCalls;

std::string_view text_of(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

void add_fields(std::vector<nghttp2_nv>& list, std::span<const HttpField> fields) {
  // nghttp2 copies them, and writes to neither.
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.begin()));
  };
  list.reserve(list.size() + fields.size());
  for (const auto& [name, value] : fields) {
    list.push_back({bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE});
  }
}

}  // namespace

struct Http2Session::Callbacks {
  static Events& events(void* user) { return static_cast<Http2Session*>(user)->events_; }

  static int on_open(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* user) {
    events(user).on_open(frame->hd.stream_id);
    return 0;
  }

  static int on_header(nghttp2_session* /*session*/, const nghttp2_frame* frame,
                       const uint8_t* name, size_t name_size, const uint8_t* value,
                       size_t value_size, uint8_t /*flags*/, void* user) {
    events(user).on_header(frame->hd.stream_id, text_of(name, name_size),
                           trim(text_of(value, value_size)));
    return 0;
  }

  static int on_data(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t stream,
                     const uint8_t* data, size_t size, void* user) {
    events(user).on_data(stream, text_of(data, size));
    return 0;
  }

  static int on_frame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* user) {
    static_cast<Http2Session*>(user)->has_heard_a_frame_ = true;
    if (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) {
      events(user).on_frame(frame->hd.stream_id, (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0);
    }
    return 0;
  }

  // Tells a client that is still sending, after its whole answer, that it may stop.
  static int on_sent(nghttp2_session* session, const nghttp2_frame* frame, void* /*user*/) {
    const int32_t id = frame->hd.stream_id;
    if (frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0 &&
        nghttp2_session_get_stream_remote_close(session, id) == 0) {
      nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR);
    }
    return 0;
  }

  static int on_close(nghttp2_session* /*session*/, int32_t stream, uint32_t /*code*/, void* user) {
    events(user).on_close(stream);
    return 0;
  }

  static nghttp2_ssize fill(nghttp2_session* session, int32_t stream, uint8_t* space, size_t size,
                            uint32_t* flags, nghttp2_data_source* /*source*/, void* user) {
    const Piece piece = events(user).fill(stream, {reinterpret_cast<char*>(space), size});
    if (piece.trailers != nullptr) {
      *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
      std::vector<nghttp2_nv> trailers;
      add_fields(trailers, *piece.trailers);
      nghttp2_submit_trailer(session, stream, trailers.data(), trailers.size());
    } else if (piece.size == 0) {
      return NGHTTP2_ERR_DEFERRED;
    }
    return static_cast<nghttp2_ssize>(piece.size);
  }

  static const nghttp2_session_callbacks* make_table() {
    nghttp2_session_callbacks* made = nullptr;
    RATEIO_CHECK(nghttp2_session_callbacks_new(&made) == 0);
    nghttp2_session_callbacks_set_on_begin_headers_callback(made, on_open);
    nghttp2_session_callbacks_set_on_header_callback(made, on_header);
    // By default a value with a stray space is dropped, and a call would lose its key.
    nghttp2_session_callbacks_set_on_invalid_header_callback(made, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(made, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(made, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(made, on_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(made, on_close);
    return made;
  }
};

Http2Session::Http2Session(Events& events) : events_(events) {
  static const nghttp2_session_callbacks* const table = Callbacks::make_table();
  nghttp2_option* options = nullptr;
  RATEIO_CHECK(nghttp2_option_new(&options) == 0);
  nghttp2_option_set_stream_reset_rate_limit(options, kResetsPerSecond, kResetsPerSecond);
  nghttp2_option_set_glitch_rate_limit(options, kResetsPerSecond, kResetsPerSecond);
  nghttp2_option_set_no_auto_window_update(options, 1);
  RATEIO_CHECK(nghttp2_session_server_new2(&session_, table, this, options) == 0);
  nghttp2_option_del(options);
  const auto settings =
      std::to_array<nghttp2_settings_entry>({{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kMaxCalls},
                                             {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kCallWindow}});
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, kConnectionWindow);
}

Http2Session::~Http2Session() { nghttp2_session_del(session_); }

bool Http2Session::receive(std::string_view bytes) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.begin());
  return nghttp2_session_mem_recv2(session_, data, bytes.size()) >= 0 &&
         nghttp2_session_get_outbound_queue_size(session_) <= kMostUnsentFrames;
}

bool Http2Session::send(std::string& out, size_t enough) {
  while (out.size() < enough) {
    const uint8_t* data = nullptr;
    const nghttp2_ssize size = nghttp2_session_mem_send2(session_, &data);
    if (size <= 0) return size == 0;
    out += text_of(data, size);
  }
  return true;
}

bool Http2Session::is_over() const {
  return nghttp2_session_want_read(session_) == 0 && nghttp2_session_want_write(session_) == 0;
}

void Http2Session::respond(int32_t stream, const HttpResponse& response, bool has_body) {
  const HttpField status{":status", std::to_string(response.status)};
  std::vector<nghttp2_nv> fields;
  add_fields(fields, {&status, 1});
  add_fields(fields, response.headers);
  if (!has_body) add_fields(fields, response.trailers);
  const nghttp2_data_provider2 body{.read_callback = Callbacks::fill};
  nghttp2_submit_response2(session_, stream, fields.data(), fields.size(),
                           has_body ? &body : nullptr);
}

void Http2Session::resume(int32_t stream) { nghttp2_session_resume_data(session_, stream); }

void Http2Session::cancel(int32_t stream) {
  nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, stream, NGHTTP2_CANCEL);
}

void Http2Session::consume(int32_t stream, size_t size) {
  nghttp2_session_consume(session_, stream, size);
}

void Http2Session::ping() { nghttp2_submit_ping(session_, NGHTTP2_FLAG_NONE, nullptr); }

void Http2Session::say_goodbye(std::string_view complaint) {
  nghttp2_submit_goaway(session_, NGHTTP2_FLAG_NONE,
                        nghttp2_session_get_last_proc_stream_id(session_),
                        complaint.empty() ? NGHTTP2_NO_ERROR : NGHTTP2_ENHANCE_YOUR_CALM,
                        reinterpret_cast<const uint8_t*>(complaint.begin()), complaint.size());
}

}  // namespace rateio::net
