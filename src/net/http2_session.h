#pragma once

#include <span>

#include "net/http_message.h"

struct nghttp2_session;

namespace rateio::net {

// The server's side of HTTP/2, on nghttp2: frames, headers and flow control. A client may send more
// only as consume() says that its bytes have been dealt with. It does no I/O.
class Http2Session {
 public:
  // The next bytes of a response's body.
  struct Piece {
    size_t size = 0;
    // Set if they are the last. With neither, the stream rests until resume().
    const std::vector<HttpField>* trailers = nullptr;
  };

  // Called within receive() and send(), and may call anything but those two.
  class Events {
   public:
    virtual ~Events() = default;

    virtual void on_open(int32_t stream) = 0;
    virtual void on_header(int32_t stream, std::string_view name, std::string_view value) = 0;
    virtual void on_data(int32_t stream, std::string_view bytes) = 0;
    // After all of the headers, and after each frame of data.
    virtual void on_frame(int32_t stream, bool is_last) = 0;
    virtual Piece fill(int32_t stream, std::span<char> space) = 0;
    virtual void on_close(int32_t stream) = 0;
  };

  explicit Http2Session(Events& events);
  Http2Session(const Http2Session&) = delete;
  Http2Session& operator=(const Http2Session&) = delete;
  ~Http2Session();

  // Both are false if the session is beyond use. The second appends until `out` has `enough`.
  bool receive(std::string_view bytes);
  bool send(std::string& out, size_t enough);

  bool has_heard_a_frame() const { return has_heard_a_frame_; }
  // Nothing more is to be sent or received.
  bool is_over() const;

  // Sends the status and the headers. With no body, the trailers go among those.
  void respond(int32_t stream, const HttpResponse& response, bool has_body);
  void resume(int32_t stream);
  void cancel(int32_t stream);
  // The stream may have closed.
  void consume(int32_t stream, size_t size);
  void ping();
  // Takes no more streams. A complaint makes it an error.
  void say_goodbye(std::string_view complaint = {});

 private:
  struct Callbacks;

  Events& events_;
  nghttp2_session* session_ = nullptr;
  bool has_heard_a_frame_ = false;
};

}  // namespace rateio::net
