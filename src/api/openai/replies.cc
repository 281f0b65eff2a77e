#include "api/openai/replies.h"

#include <utility>

#include "api/status.h"
#include "base/check.h"

namespace rateio::api::openai {
namespace {

using Part = net::HttpResponse::Part;

Refusal refusal_of(Error error, Route route) {
  if (error.code != Code::kTooLarge) return {std::move(error)};
  error.code = Code::kInvalid;
  return {std::move(error), std::string(prompt_parameter(route)), kBeyondContext};
}

// Gathers the elements, and wakes the connection only for the last.
class WholeReply final : public engine::ReplyStream,
                         public std::enable_shared_from_this<WholeReply> {
 public:
  WholeReply(Heading heading, std::shared_ptr<net::HttpExchange> exchange)
      : heading_(std::move(heading)),
        exchange_(std::move(exchange)),
        outputs_(heading_.form.sequences) {}

  void write(Result<engine::Reply> element) override {
    if (element) gather(*element);
    if (element && !element->is_last) return;
    exchange_->respond_later([self = shared_from_this(), last = std::move(element)] {
      return last ? self->encode(*last)
                  : refusal_response(refusal_of(last.error(), self->heading_.form.route));
    });
  }

 private:
  using Receipts = std::vector<std::shared_ptr<const void>>;

  void gather(engine::Reply& reply) {
    for (language::Piece& piece : reply.pieces) {
      RATEIO_CHECK(piece.index < outputs_.size());
      language::Piece& output = outputs_[piece.index];
      output.index = piece.index;
      output.text += piece.text;
      output.finish = piece.finish;
      if (!piece.embedding.empty()) output.embedding = std::move(piece.embedding);
    }
    if (reply.receipt) receipts_.push_back(std::move(reply.receipt));
  }

  net::HttpResponse encode(const engine::Reply& last) {
    Result<std::string> json = encode_response(heading_, outputs_, last.usage);
    if (!json) return refusal_response({json.error()});
    net::HttpResponse response = json_response(std::move(*json));
    response.add_header("Server-Timing", server_timing(last.queue, last.load, last.compute));
    response.keep_until_sent = std::make_shared<Receipts>(std::move(receipts_));
    return response;
  }

  const Heading heading_;
  const std::shared_ptr<net::HttpExchange> exchange_;
  // The writer's until the last element, and then the connection's.
  std::vector<language::Piece> outputs_;
  Receipts receipts_;
};

// The head goes out with the first element, so that a refusal keeps its status.
class StreamedReply final : public engine::ReplyStream,
                            public std::enable_shared_from_this<StreamedReply> {
 public:
  StreamedReply(Heading heading, std::shared_ptr<net::HttpExchange> exchange)
      : route_(heading.form.route), exchange_(std::move(exchange)), encoder_(std::move(heading)) {}

  void write(Result<engine::Reply> element) override {
    exchange_->respond_later([self = shared_from_this(), element = std::move(element)]() mutable {
      return element ? self->encode(*element) : self->encode(std::move(element).error());
    });
  }

 private:
  net::HttpResponse encode(engine::Reply& reply) {
    std::string events;
    for (const language::Piece& piece : reply.pieces) encoder_.add(events, piece);
    if (reply.is_last) encoder_.finish(events, reply.usage);
    net::HttpResponse part{.body = {Buffer::adopt(std::move(events))},
                           .keep_until_sent = std::move(reply.receipt),
                           .part = reply.is_last ? Part::kLast : Part::kNotLast};
    if (!std::exchange(has_begun_, true)) add_stream_headers(part);
    return part;
  }

  net::HttpResponse encode(Error error) const {
    const Refusal refusal = refusal_of(std::move(error), route_);
    if (!has_begun_) return refusal_response(refusal);
    const std::string json = encode_error(http_status(refusal.error.code), refusal);
    return {.body = {Buffer::adopt("data: " + json + "\n\n")}, .part = Part::kLast};
  }

  const Route route_;
  const std::shared_ptr<net::HttpExchange> exchange_;
  // The connection's thread owns these.
  EventEncoder encoder_;
  bool has_begun_ = false;
};

}  // namespace

std::shared_ptr<engine::ReplyStream> make_reply_stream(
    Heading heading, std::shared_ptr<net::HttpExchange> exchange) {
  if (heading.form.is_streamed)
    return std::make_shared<StreamedReply>(std::move(heading), std::move(exchange));
  return std::make_shared<WholeReply>(std::move(heading), std::move(exchange));
}

void add_stream_headers(net::HttpResponse& first) {
  first.add_header("Content-Type", "text/event-stream; charset=utf-8");
  first.add_header("Cache-Control", "no-cache");
  // Otherwise nginx holds the events back.
  first.add_header("X-Accel-Buffering", "no");
}

net::HttpResponse refusal_response(const Refusal& refusal) {
  return refusal_response(http_status(refusal.error.code), refusal);
}

net::HttpResponse refusal_response(int status, const Refusal& refusal) {
  return error_response(status, encode_error(status, refusal), refusal.error.retry_after);
}

}  // namespace rateio::api::openai
