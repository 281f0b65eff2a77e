// gRPC calls on one HTTP/2 connection, with one message or a stream of them each way. nghttp2 does
// the framing and headers, and lets a client send more as we say that we have read what it sent.
#include <fmt/format.h>
#include <nghttp2/nghttp2.h>

#include <list>
#include <unordered_map>

#include "base/check.h"
#include "base/text.h"
#include "net/connection.h"
#include "net/grpc_pipeline.h"

namespace rateio::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

constexpr uint32_t kMaxCalls = 1024;
constexpr uint32_t kCallWindow = 16 << 20;
constexpr int32_t kConnectionWindow = 64 << 20;
constexpr size_t kLargestWrite = size_t{256} << 10;
// A stream whose client is this far behind is given up.
constexpr size_t kLongestBacklog = size_t{16} << 20;
// Every expired deadline resets a stream, so nghttp2's own limit of 33 a second would cut off an
// honest client just when the server is slow.
constexpr uint64_t kResetsPerSecond = 10'000;
constexpr const char* kStopping =
    "the server is stopping; the requests that have no answer were not run";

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

class GrpcConnection final : public Connection,
                             public std::enable_shared_from_this<GrpcConnection> {
 public:
  GrpcConnection(Loop& loop, Link link) : loop_(loop), link_(std::move(link)) {}
  ~GrpcConnection() override { nghttp2_session_del(session_); }

  void start() override;
  void refuse(const HttpProblem& problem) override;
  void tick() override;
  void drain() override;

 private:
  // One stream. It keeps its connection alive, so close() has to let go of it.
  struct Call final : HttpExchange, std::enable_shared_from_this<Call> {
    enum class Phase { kReading, kHandling, kWriting, kClosed };

    Call(std::shared_ptr<GrpcConnection> owner, int32_t stream)
        : connection(std::move(owner)),
          id(stream),
          reader(std::in_place, connection->loop_.options.max_body, connection->loop_.screen(),
                 connection->link_.peer()) {}

    void respond(HttpResponse made) override { connection->respond(*this, std::move(made)); }

    void respond_later(std::move_only_function<HttpResponse()> make) override {
      connection->loop_.inbox.post([self = shared_from_this(), make = std::move(make)]() mutable {
        if (self->phase != Phase::kClosed) self->connection->loop_.respond(*self, make);
      });
    }

    void on_disconnect(std::move_only_function<void()> callback) override {
      abandon = std::move(callback);
    }

    void end() {
      const Phase last = std::exchange(phase, Phase::kClosed);
      const bool had_more = std::exchange(has_more, false);
      if ((last == Phase::kHandling || had_more) && abandon) abandon();
      if (pipeline) pipeline->abandon();
    }

    bool take_next_part() {
      if (pipeline) {
        if (!has_more || !pipeline->has_answer()) return false;
        response = connection->next_answer(*this);
        has_more = response.part == HttpResponse::Part::kNotLast;
      } else {
        if (backlog.empty()) return false;
        response = std::move(backlog.front());
        backlog.pop_front();
        for (const Buffer& bytes : response.body) backlog_size -= bytes.size();
      }
      part = 0;
      return true;
    }

    const std::shared_ptr<GrpcConnection> connection;
    const int32_t id;
    Phase phase = Phase::kReading;
    int quiet_seconds = 0;
    std::optional<GrpcReader> reader;        // Until its request is taken.
    std::unique_ptr<GrpcPipeline> pipeline;  // In the reader's place, if it takes many.
    size_t arriving = 0;                     // Its part of the connection's.
    bool is_resuming = false;
    std::move_only_function<void()> abandon;
    HttpResponse response;
    // What is left to send starts here in the response's body.
    size_t part = 0;
    size_t offset = 0;
    // Of a stream: more parts will come, and those after the first that are not yet sent.
    bool has_more = false;
    std::list<HttpResponse> backlog;
    size_t backlog_size = 0;
  };

  // The way back for one message of a call that takes many.
  struct Turn final : HttpExchange, std::enable_shared_from_this<Turn> {
    void respond(HttpResponse made) override {
      call->pipeline->fill(*slot, std::move(made));
      call->connection->send_answers(*call);
    }

    void respond_later(std::move_only_function<HttpResponse()> make) override {
      Loop& loop = call->connection->loop_;
      loop.inbox.post([&loop, self = shared_from_this(), make = std::move(make)]() mutable {
        if (self->call->phase != Call::Phase::kClosed) loop.respond(*self, make);
      });
    }

    void on_disconnect(std::move_only_function<void()> callback) override {
      slot->abandon = std::move(callback);
    }

    std::shared_ptr<Call> call;
    std::shared_ptr<GrpcPipeline::Slot> slot;
  };

  static const nghttp2_session_callbacks* callbacks();
  Call* find(int32_t stream);
  void on_data(Call& call, std::string_view bytes);
  void on_frame(Call& call, bool is_last);
  std::expected<HttpRequest, HttpProblem> take_request(Call& call);
  void count_arriving(Call& call);
  void on_stream_closed(int32_t stream);
  void open_pipeline(Call& call);
  void close_pipeline(Call& call, const HttpProblem& problem);
  void send_answers(Call& call);
  HttpResponse next_answer(Call& call);
  void respond(Call& call, HttpResponse response);
  void add_part(Call& call, HttpResponse part);
  nghttp2_ssize write_body(Call& call, std::span<uint8_t> space, uint32_t& flags);

  void read();
  void flush();
  void write();
  void say_goodbye(uint32_t code, std::string_view reason);
  void close();

  Loop& loop_;
  Link link_;
  nghttp2_session* session_ = nullptr;
  std::unordered_map<int32_t, std::shared_ptr<Call>> calls_;
  // The size of the messages that are still arriving.
  size_t arriving_ = 0;
  size_t pipelined_ = 0;
  // The answer to every call, if the connection is refused.
  std::optional<HttpProblem> refusal_;

  std::array<char, size_t{64} << 10> input_;
  std::string output_;
  asio::const_buffer unsent_;
  // nghttp2 must not be asked to send from within its own callbacks.
  bool in_callback_ = false;
  bool writing_ = false;
  bool greeted_ = false;
  bool lingering_ = false;
  bool closed_ = false;
  // A message's bytes have gone in or out since the last tick.
  bool progressed_ = false;
  int quiet_seconds_ = 0;
  int seconds_since_read_ = 0;
};

const nghttp2_session_callbacks* GrpcConnection::callbacks() {
  static const auto* const table = [] {
    static constexpr auto kSelf = [](void* user) { return static_cast<GrpcConnection*>(user); };
    nghttp2_session_callbacks* made = nullptr;
    RATEIO_CHECK(nghttp2_session_callbacks_new(&made) == 0);
    nghttp2_session_callbacks_set_on_begin_headers_callback(
        made, [](auto*, const nghttp2_frame* frame, void* user) {
          const int32_t id = frame->hd.stream_id;
          kSelf(user)->calls_.try_emplace(
              id, std::make_shared<Call>(kSelf(user)->shared_from_this(), id));
          kSelf(user)->quiet_seconds_ = 0;
          return 0;
        });
    const auto on_header = [](auto*, const nghttp2_frame* frame, const uint8_t* name,
                              size_t name_size, const uint8_t* value, size_t value_size, uint8_t,
                              void* user) {
      if (Call* call = kSelf(user)->find(frame->hd.stream_id); call != nullptr && call->reader) {
        call->reader->add_header(text_of(name, name_size), trim(text_of(value, value_size)));
      }
      return 0;
    };
    nghttp2_session_callbacks_set_on_header_callback(made, on_header);
    // By default a value with a stray space is dropped, and a call would lose its key.
    nghttp2_session_callbacks_set_on_invalid_header_callback(made, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
        made, [](auto*, uint8_t, int32_t stream, const uint8_t* data, size_t size, void* user) {
          if (Call* call = kSelf(user)->find(stream)) {
            kSelf(user)->on_data(*call, text_of(data, size));
          } else {
            nghttp2_session_consume_connection(kSelf(user)->session_, size);
          }
          return 0;
        });
    nghttp2_session_callbacks_set_on_frame_recv_callback(
        made, [](auto*, const nghttp2_frame* frame, void* user) {
          kSelf(user)->greeted_ = true;
          if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA) return 0;
          if (Call* call = kSelf(user)->find(frame->hd.stream_id)) {
            kSelf(user)->on_frame(*call, (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0);
          }
          return 0;
        });
    // Tells a client that is still sending, after its whole answer, that it may stop.
    nghttp2_session_callbacks_set_on_frame_send_callback(
        made, [](nghttp2_session* session, const nghttp2_frame* frame, void*) {
          const int32_t id = frame->hd.stream_id;
          if (frame->hd.type == NGHTTP2_HEADERS &&
              (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0 &&
              nghttp2_session_get_stream_remote_close(session, id) == 0) {
            nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR);
          }
          return 0;
        });
    nghttp2_session_callbacks_set_on_stream_close_callback(
        made, [](auto*, int32_t stream, uint32_t, void* user) {
          kSelf(user)->on_stream_closed(stream);
          return 0;
        });
    return made;
  }();
  return table;
}

void GrpcConnection::start() {
  nghttp2_option* options = nullptr;
  RATEIO_CHECK(nghttp2_option_new(&options) == 0);
  nghttp2_option_set_stream_reset_rate_limit(options, kResetsPerSecond, kResetsPerSecond);
  nghttp2_option_set_glitch_rate_limit(options, kResetsPerSecond, kResetsPerSecond);
  nghttp2_option_set_no_auto_window_update(options, 1);
  RATEIO_CHECK(nghttp2_session_server_new2(&session_, callbacks(), this, options) == 0);
  nghttp2_option_del(options);
  const auto settings =
      std::to_array<nghttp2_settings_entry>({{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kMaxCalls},
                                             {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kCallWindow}});
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, kConnectionWindow);
  flush();
  read();
}

// A client that is only sent away connects again until its deadline, so one that would never be let
// in has its call failed.
void GrpcConnection::refuse(const HttpProblem& problem) {
  if (problem.status == 503) {
    say_goodbye(NGHTTP2_ENHANCE_YOUR_CALM, problem.message);
  } else {
    refusal_ = problem;
  }
}

GrpcConnection::Call* GrpcConnection::find(int32_t stream) {
  const auto found = calls_.find(stream);
  return found == calls_.end() ? nullptr : found->second.get();
}

void GrpcConnection::on_data(Call& call, std::string_view bytes) {
  nghttp2_session_consume(session_, call.id,
                          call.pipeline ? call.pipeline->feed(bytes) : bytes.size());
  if (!call.reader && !call.pipeline) return;
  progressed_ = true;
  if (call.reader) call.reader->feed(bytes);
  count_arriving(call);
  const Bytes limit = loop_.options.max_arriving;
  if (Bytes{arriving_} <= limit || call.arriving == 0 || (call.reader && call.reader->is_done()))
    return;
  const HttpProblem problem{
      413, fmt::format("this connection is sending more than {} at once (limits.queued_size)",
                       to_string(limit))};
  if (call.pipeline) {
    close_pipeline(call, problem);
  } else {
    std::ignore = take_request(call);
    respond(call, loop_.handler.explain(problem));
  }
}

void GrpcConnection::count_arriving(Call& call) {
  arriving_ -= call.arriving;
  call.arriving = call.pipeline ? call.pipeline->arriving() : 0;
  if (call.reader) call.arriving = call.reader->size();
  arriving_ += call.arriving;
}

// A call that takes one message is handled at its first, so that one with more is refused rather
// than left to wait.
void GrpcConnection::on_frame(Call& call, bool is_last) {
  if (call.reader && !call.reader->has_begun() && !call.reader->is_done() && !refusal_ &&
      loop_.handler.takes_many(call.reader->target())) {
    open_pipeline(call);
  }
  if (call.pipeline && is_last) {
    call.pipeline->finish();
    send_answers(call);
  }
  if (!call.reader || (!is_last && !call.reader->is_done() && !refusal_)) return;
  auto request = take_request(call);
  if (refusal_) {
    request = std::unexpected(*refusal_);
    drain();
  }
  if (!request) {
    respond(call, loop_.handler.explain(request.error()));
    return;
  }
  call.phase = Call::Phase::kHandling;
  loop_.handle(std::move(*request), call.shared_from_this());
}

std::expected<HttpRequest, HttpProblem> GrpcConnection::take_request(Call& call) {
  arriving_ -= std::exchange(call.arriving, 0);
  return std::exchange(call.reader, std::nullopt)->take();
}

void GrpcConnection::on_stream_closed(int32_t stream) {
  const auto entry = calls_.extract(stream);
  if (entry.empty()) return;
  Call& call = *entry.mapped();
  arriving_ -= call.arriving;
  if (call.pipeline) nghttp2_session_consume_connection(session_, call.pipeline->held());
  call.end();
}

void GrpcConnection::open_pipeline(Call& call) {
  const auto deliver = [this, &call](std::expected<HttpRequest, HttpProblem> request,
                                     std::shared_ptr<GrpcPipeline::Slot> slot) {
    const auto turn = std::make_shared<Turn>();
    turn->call = call.shared_from_this();
    turn->slot = std::move(slot);
    if (request) {
      loop_.handle(*std::move(request), turn);
    } else {
      turn->respond(loop_.handler.explain(request.error()));
    }
  };
  call.pipeline = std::make_unique<GrpcPipeline>(*std::exchange(call.reader, std::nullopt),
                                                 loop_.options.max_body, pipelined_, deliver);
  call.phase = Call::Phase::kHandling;
  if (loop_.draining) close_pipeline(call, {503, kStopping});
}

void GrpcConnection::close_pipeline(Call& call, const HttpProblem& problem) {
  call.pipeline->close(loop_.handler.explain(problem));
  count_arriving(call);
  send_answers(call);
}

void GrpcConnection::send_answers(Call& call) {
  if (call.phase != Call::Phase::kHandling || !call.pipeline->has_answer()) return;
  if (!call.has_more) {
    respond(call, next_answer(call));
    return;
  }
  call.phase = Call::Phase::kWriting;
  nghttp2_session_resume_data(session_, call.id);
  flush();
}

// That makes room for another request, which is read once nghttp2 has returned.
HttpResponse GrpcConnection::next_answer(Call& call) {
  if (call.pipeline->held() > 0 && !std::exchange(call.is_resuming, true)) {
    asio::post(loop_.context, [this, own = call.shared_from_this()] {
      own->is_resuming = false;
      if (own->phase == Call::Phase::kClosed) return;
      in_callback_ = true;
      nghttp2_session_consume(session_, own->id, own->pipeline->resume());
      count_arriving(*own);
      send_answers(*own);
      in_callback_ = false;
      flush();
    });
  }
  return call.pipeline->next_answer();
}

void GrpcConnection::respond(Call& call, HttpResponse response) {
  if (call.has_more) {
    add_part(call, std::move(response));
    return;
  }
  call.has_more = response.part == HttpResponse::Part::kNotLast;
  call.phase = Call::Phase::kWriting;
  call.quiet_seconds = 0;
  call.response = std::move(response);
  const HttpField status{":status", std::to_string(call.response.status)};
  std::vector<nghttp2_nv> fields;
  add_fields(fields, {&status, 1});
  add_fields(fields, call.response.headers);
  const nghttp2_data_provider2 body{{.ptr = &call},
                                    [](auto*, int32_t, uint8_t* space, size_t size, uint32_t* flags,
                                       nghttp2_data_source* source, void*) {
                                      Call& sender = *static_cast<Call*>(source->ptr);
                                      return sender.connection->write_body(sender, {space, size},
                                                                           *flags);
                                    }};
  // With no message, gRPC puts the trailers among the headers.
  const bool has_body = !call.response.body.empty() || call.has_more;
  if (!has_body) add_fields(fields, call.response.trailers);
  nghttp2_submit_response2(session_, call.id, fields.data(), fields.size(),
                           has_body ? &body : nullptr);
  flush();
}

void GrpcConnection::add_part(Call& call, HttpResponse part) {
  if (call.backlog_size > kLongestBacklog) {
    nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, call.id, NGHTTP2_CANCEL);
    call.end();
  } else {
    call.has_more = part.part == HttpResponse::Part::kNotLast;
    call.phase = Call::Phase::kWriting;
    for (const Buffer& bytes : part.body) call.backlog_size += bytes.size();
    call.backlog.push_back(std::move(part));
    nghttp2_session_resume_data(session_, call.id);
  }
  flush();
}

nghttp2_ssize GrpcConnection::write_body(Call& call, std::span<uint8_t> space, uint32_t& flags) {
  if (call.phase == Call::Phase::kClosed) return NGHTTP2_ERR_DEFERRED;
  progressed_ = true;
  nghttp2_ssize written = 0;
  do {
    for (; call.part < call.response.body.size(); ++call.part, call.offset = 0) {
      const std::string_view part = call.response.body[call.part].view();
      const size_t count = part.copy(reinterpret_cast<char*>(space.data()) + written,
                                     space.size() - written, call.offset);
      written += static_cast<nghttp2_ssize>(count);
      call.offset += count;
      if (call.offset < part.size()) return written;
    }
  } while (call.take_next_part());
  if (call.has_more) {
    // It is the handler that is awaited now, for which there is no time limit.
    call.phase = Call::Phase::kHandling;
    call.response = {};
    return written > 0 ? written : nghttp2_ssize{NGHTTP2_ERR_DEFERRED};
  }
  flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
  std::vector<nghttp2_nv> trailers;
  add_fields(trailers, call.response.trailers);
  nghttp2_submit_trailer(session_, call.id, trailers.data(), trailers.size());
  return written;
}

void GrpcConnection::read() {
  link_.read(input_, [this, self = shared_from_this()](error_code error, size_t count) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(input_.data());
    seconds_since_read_ = 0;
    in_callback_ = true;
    const bool failed =
        error || closed_ || (!lingering_ && nghttp2_session_mem_recv2(session_, bytes, count) < 0);
    in_callback_ = false;
    if (failed) {
      close();
      return;
    }
    flush();
    read();
  });
}

void GrpcConnection::flush() {
  if (in_callback_ || writing_ || lingering_ || closed_) return;
  output_.clear();
  nghttp2_ssize size = 1;
  in_callback_ = true;
  while (size > 0 && output_.size() < kLargestWrite) {
    const uint8_t* data = nullptr;
    size = nghttp2_session_mem_send2(session_, &data);
    if (size > 0) output_ += text_of(data, size);
  }
  in_callback_ = false;
  if (size < 0) {
    close();
  } else if (!output_.empty()) {
    writing_ = true;
    unsent_ = asio::buffer(output_);
    write();
  } else if (nghttp2_session_want_read(session_) == 0 &&
             nghttp2_session_want_write(session_) == 0) {
    // Closing with bytes unread would reset the connection, and could lose the last answers.
    lingering_ = true;
    quiet_seconds_ = 0;
    link_.finish(shared_from_this());
  }
}

void GrpcConnection::write() {
  link_.write({&unsent_, 1}, [this, self = shared_from_this()](error_code error, size_t count) {
    unsent_ += count;
    if (!error && unsent_.size() > 0) {
      write();
      return;
    }
    writing_ = false;
    error ? close() : flush();
  });
}

void GrpcConnection::say_goodbye(uint32_t code, std::string_view reason) {
  nghttp2_submit_goaway(session_, NGHTTP2_FLAG_NONE,
                        nghttp2_session_get_last_proc_stream_id(session_), code,
                        reinterpret_cast<const uint8_t*>(reason.data()), reason.size());
  flush();
}

void GrpcConnection::drain() {
  // Sending may end a call, which changes the map.
  const bool was_in_callback = std::exchange(in_callback_, true);
  for (const auto& [id, call] : calls_) {
    if (call->pipeline) close_pipeline(*call, {503, kStopping});
  }
  in_callback_ = was_in_callback;
  say_goodbye(NGHTTP2_NO_ERROR, {});
}

void GrpcConnection::tick() {
  // Calls share the link, so while any moves the others may just be waiting their turn.
  const bool progressed = std::exchange(progressed_, false) && loop_.progress_counts();
  for (const auto& [id, call] : calls_) {
    const bool awaits_client = call->phase != Call::Phase::kHandling ||
                               (call->pipeline && call->pipeline->awaits_client());
    call->quiet_seconds = progressed || !awaits_client ? 0 : call->quiet_seconds + 1;
    if (call->quiet_seconds > loop_.stall_seconds())
      nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, id, NGHTTP2_CANCEL);
  }
  // A stream may rest for ever, but its client may have vanished. Sending to it finds that out.
  if (++seconds_since_read_ % kIdleSeconds == 0 && !calls_.empty())
    nghttp2_submit_ping(session_, NGHTTP2_FLAG_NONE, nullptr);
  const bool awaits_us = !calls_.empty() && !writing_ && !lingering_;
  quiet_seconds_ = progressed || awaits_us ? 0 : quiet_seconds_ + 1;
  int limit = greeted_ && !writing_ && !refusal_ ? kIdleSeconds : loop_.stall_seconds();
  if (lingering_) limit = loop_.linger_seconds();
  if (quiet_seconds_ <= limit) {
    flush();
  } else if (limit == kIdleSeconds) {
    quiet_seconds_ = 0;
    drain();
  } else {
    close();
  }
}

void GrpcConnection::close() {
  if (std::exchange(closed_, true)) return;
  loop_.close(shared_from_this(), link_);
  for (const auto& [id, call] : std::exchange(calls_, {})) call->end();
}

}  // namespace

std::shared_ptr<Connection> make_grpc_connection(Loop& loop, Link link) {
  return std::make_shared<GrpcConnection>(loop, std::move(link));
}

}  // namespace rateio::net
