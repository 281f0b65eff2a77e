// Private to the server: it brings in Asio, which is slow to compile.
#pragma once

#include <list>

#include "net/connection.h"
#include "net/grpc_pipeline.h"
#include "net/http2_session.h"

namespace rateio::net {

// What the calls of one connection share.
struct GrpcChannel : Http2Session::Events {
  GrpcChannel(Loop& own_loop, Guest own_guest) : loop(own_loop), guest(std::move(own_guest)) {}

  // Sends what the session has ready, unless `is_corked`. That may end any call.
  virtual void flush() = 0;

  Loop& loop;
  Guest guest;
  Http2Session session{*this};
  // Set within the session's events, and wherever else no call may end.
  bool is_corked = false;
  // The answer to every call, if the connection is refused.
  std::optional<HttpProblem> refusal;
  // Of all calls: the requests in their pipelines, and the memory that nothing else counts.
  size_t pipelined = 0;
  size_t footprint = 0;
  // Bytes of messages that have gone in or out. The end of a message counts as kLeastProgress.
  size_t progress = 0;
};

// One gRPC call, with one message or a stream of them each way. It keeps its channel alive, so the
// channel has to end() it and let go of it.
class GrpcCall final : public HttpExchange, public std::enable_shared_from_this<GrpcCall> {
 public:
  GrpcCall(std::shared_ptr<GrpcChannel> channel, int32_t id);

  // The session's events.
  void on_header(std::string_view name, std::string_view value);
  void on_data(std::string_view bytes);
  void on_frame(bool is_last);
  Http2Session::Piece fill(std::span<char> space);
  void end();

  // Whether it is for the client to send or to read.
  bool awaits_client() const;
  // These two require a corked channel.
  void tick(bool has_progressed);
  void drain();

  void respond(HttpResponse response) override;
  void respond_later(std::move_only_function<HttpResponse()> make) override;
  void on_disconnect(std::move_only_function<void()> callback) override;

 private:
  enum class Phase { kReading, kHandling, kWriting, kClosed };
  struct Turn;

  void on_head();
  void refuse(const HttpProblem& problem);
  void open_pipeline();
  void resume_pipeline();
  void send_answers();
  HttpResponse next_answer();
  void add_part(HttpResponse part);
  bool take_next_part();
  void recount();

  const std::shared_ptr<GrpcChannel> channel_;
  Loop& loop_;
  const int32_t id_;
  Phase phase_ = Phase::kReading;
  int quiet_seconds_ = 0;
  // Its part of the channel's.
  size_t footprint_ = 0;

  bool has_head_ = false;
  std::optional<GrpcReader> reader_;        // Until its request is taken.
  std::unique_ptr<GrpcPipeline> pipeline_;  // In the reader's place, if it takes many.
  bool is_resuming_ = false;
  std::move_only_function<void()> abandon_;

  HttpResponse response_;
  // What is left to send starts here in the response's body.
  size_t part_ = 0;
  size_t offset_ = 0;
  // Of a stream: more parts will come, and those after the first that are not yet sent.
  bool has_more_ = false;
  std::list<HttpResponse> backlog_;
  size_t backlog_size_ = 0;
};

}  // namespace rateio::net
