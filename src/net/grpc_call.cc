#include "net/grpc_call.h"

namespace rateio::net {
namespace {

// A stream whose client is this far behind is given up.
constexpr size_t kLongestBacklog = size_t{16} << 20;
// Ours and nghttp2's.
constexpr size_t kSizeOfACall = 1024;

}  // namespace

// The way back for one message of a call that takes many.
struct GrpcCall::Turn final : HttpExchange, std::enable_shared_from_this<Turn> {
  void respond(HttpResponse made) override {
    call->pipeline_->fill(*slot, std::move(made));
    call->send_answers();
  }

  void respond_later(std::move_only_function<HttpResponse()> make) override {
    call->loop_.inbox.post([self = shared_from_this(), make = std::move(make)]() mutable {
      if (self->call->phase_ != Phase::kClosed) self->call->loop_.respond(*self, make);
    });
  }

  void on_disconnect(std::move_only_function<void()> callback) override {
    slot->abandon = std::move(callback);
  }

  std::shared_ptr<GrpcCall> call;
  std::shared_ptr<GrpcPipeline::Slot> slot;
};

GrpcCall::GrpcCall(std::shared_ptr<GrpcChannel> channel, int32_t id)
    : channel_(std::move(channel)),
      loop_(channel_->loop),
      id_(id),
      reader_(std::in_place, loop_.options.max_body, loop_.screen(), channel_->guest.link.peer()) {}

void GrpcCall::on_header(std::string_view name, std::string_view value) {
  if (reader_) reader_->add_header(name, value);
}

void GrpcCall::on_data(std::string_view bytes) {
  channel_->session.consume(id_, pipeline_ ? pipeline_->feed(bytes) : bytes.size());
  if (!reader_ && !pipeline_) return;
  channel_->progress += bytes.size();
  if (reader_) reader_->feed(bytes);
  recount();
}

// A call that takes one message is handled at its first, so that one with more is refused rather
// than left to wait.
void GrpcCall::on_frame(bool is_last) {
  if (reader_ && !std::exchange(has_head_, true)) on_head();
  if (pipeline_ && is_last) {
    pipeline_->finish();
    send_answers();
  }
  if (reader_ && (is_last || reader_->is_done())) {
    auto request = std::exchange(reader_, std::nullopt)->take();
    if (request) {
      phase_ = Phase::kHandling;
      channel_->progress += kLeastProgress;
      loop_.handle(*std::move(request), shared_from_this());
    } else {
      respond(loop_.explain(request.error()));
    }
  }
  recount();
}

void GrpcCall::on_head() {
  Guest& guest = channel_->guest;
  if (!channel_->refusal) channel_->refusal = loop_.recognise(guest, reader_->head());
  if (channel_->refusal) {
    channel_->session.say_goodbye();
    refuse(*channel_->refusal);
    return;
  }
  if (guest.party != Party::kStranger) guest.place.be_busy();
  if (!reader_->is_done() && loop_.handler.takes_many(reader_->target())) open_pipeline();
}

// Reads no more, and ends the call after the answers that are due.
void GrpcCall::refuse(const HttpProblem& problem) {
  if (pipeline_) {
    pipeline_->close(loop_.explain(problem));
    channel_->session.consume(id_, pipeline_->resume());
    send_answers();
  } else {
    reader_.reset();
    respond(loop_.explain(problem));
  }
}

void GrpcCall::open_pipeline() {
  const auto deliver = [this](std::expected<HttpRequest, HttpProblem> request,
                              std::shared_ptr<GrpcPipeline::Slot> slot) {
    const auto turn = std::make_shared<Turn>();
    turn->call = shared_from_this();
    turn->slot = std::move(slot);
    channel_->progress += kLeastProgress;
    if (request) {
      loop_.handle(*std::move(request), turn);
    } else {
      turn->respond(loop_.explain(request.error()));
    }
  };
  pipeline_ = std::make_unique<GrpcPipeline>(*std::exchange(reader_, std::nullopt),
                                             loop_.options.max_body, channel_->pipelined, deliver);
  phase_ = Phase::kHandling;
  if (loop_.draining) drain();
}

void GrpcCall::resume_pipeline() {
  is_resuming_ = false;
  if (phase_ == Phase::kClosed) return;
  channel_->is_corked = true;
  channel_->session.consume(id_, pipeline_->resume());
  send_answers();
  channel_->is_corked = false;
  channel_->flush();
}

void GrpcCall::send_answers() {
  recount();
  if (phase_ != Phase::kHandling || !pipeline_->has_answer()) return;
  if (!has_more_) {
    respond(next_answer());
    return;
  }
  phase_ = Phase::kWriting;
  channel_->session.resume(id_);
  channel_->flush();
}

// That makes room for another request, which is read once the session has returned.
HttpResponse GrpcCall::next_answer() {
  if (pipeline_->held() > 0 && !std::exchange(is_resuming_, true)) {
    boost::asio::post(loop_.context, [self = shared_from_this()] { self->resume_pipeline(); });
  }
  return pipeline_->next_answer();
}

void GrpcCall::respond(HttpResponse response) {
  if (has_more_) {
    add_part(std::move(response));
  } else {
    has_more_ = response.part == HttpResponse::Part::kNotLast;
    phase_ = Phase::kWriting;
    quiet_seconds_ = 0;
    response_ = std::move(response);
    channel_->session.respond(id_, response_, !response_.body.empty() || has_more_);
  }
  recount();
  channel_->flush();
}

void GrpcCall::respond_later(std::move_only_function<HttpResponse()> make) {
  loop_.inbox.post([self = shared_from_this(), make = std::move(make)]() mutable {
    if (self->phase_ != Phase::kClosed) self->loop_.respond(*self, make);
  });
}

void GrpcCall::on_disconnect(std::move_only_function<void()> callback) {
  abandon_ = std::move(callback);
}

void GrpcCall::add_part(HttpResponse part) {
  if (backlog_size_ > kLongestBacklog) {
    channel_->session.cancel(id_);
    end();
    return;
  }
  has_more_ = part.part == HttpResponse::Part::kNotLast;
  phase_ = Phase::kWriting;
  backlog_size_ += part.size();
  backlog_.push_back(std::move(part));
  channel_->session.resume(id_);
}

bool GrpcCall::take_next_part() {
  if (pipeline_) {
    if (!has_more_ || !pipeline_->has_answer()) return false;
    response_ = next_answer();
    has_more_ = response_.part == HttpResponse::Part::kNotLast;
  } else {
    if (backlog_.empty()) return false;
    response_ = std::move(backlog_.front());
    backlog_.pop_front();
    backlog_size_ -= response_.size();
  }
  part_ = 0;
  return true;
}

Http2Session::Piece GrpcCall::fill(std::span<char> space) {
  if (phase_ == Phase::kClosed) return {};
  size_t written = 0;
  do {
    for (; part_ < response_.body.size(); ++part_, offset_ = 0) {
      const std::string_view part = response_.body[part_].view();
      const size_t count = part.copy(space.data() + written, space.size() - written, offset_);
      written += count;
      offset_ += count;
      channel_->progress += count;
      if (offset_ < part.size()) return {written};
    }
    channel_->progress += kLeastProgress;
  } while (take_next_part());
  if (!has_more_) return {written, &response_.trailers};
  // It is the handler that is awaited now, for which there is no time limit.
  phase_ = Phase::kHandling;
  response_ = {};
  recount();
  return {written};
}

void GrpcCall::end() {
  const Phase last = std::exchange(phase_, Phase::kClosed);
  if (last == Phase::kClosed) return;
  const bool had_more = std::exchange(has_more_, false);
  auto abandon = std::exchange(abandon_, nullptr);
  if ((last == Phase::kHandling || had_more) && abandon) abandon();
  if (pipeline_) channel_->session.consume(id_, pipeline_->abandon());
  reader_.reset();
  recount();
}

bool GrpcCall::awaits_client() const {
  return phase_ != Phase::kHandling || (pipeline_ && pipeline_->awaits_client());
}

void GrpcCall::tick(bool has_progressed) {
  quiet_seconds_ = has_progressed || !awaits_client() ? 0 : quiet_seconds_ + 1;
  if (quiet_seconds_ <= loop_.stall_seconds()) return;
  if (phase_ == Phase::kHandling || (phase_ == Phase::kReading && has_head_)) {
    refuse(stalled(loop_.stall_seconds()));
  } else {
    channel_->session.cancel(id_);
  }
}

void GrpcCall::drain() {
  if (pipeline_ && phase_ != Phase::kClosed) {
    refuse({503, "the server is stopping; the requests that have no answer were not run"});
  }
}

void GrpcCall::recount() {
  channel_->footprint -= std::exchange(footprint_, 0);
  if (phase_ == Phase::kClosed) return;
  footprint_ = kSizeOfACall + (reader_ ? reader_->footprint() : 0) +
               (pipeline_ ? pipeline_->footprint() : 0) + response_.footprint();
  channel_->footprint += footprint_;
}

}  // namespace rateio::net
