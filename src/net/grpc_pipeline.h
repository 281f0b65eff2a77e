#pragma once

#include <deque>

#include "net/grpc_reader.h"

namespace rateio::net {

// The messages of a gRPC call that takes any number. Each is a request of its own, and the answers
// leave in the order of their requests. It does no I/O.
class GrpcPipeline {
 public:
  // With this many answers unsent, it reads no more. A call that has none may always have one.
  static constexpr size_t kMostOfACall = 256;
  static constexpr size_t kMostOfAConnection = 4096;

  // One request's place in the order.
  struct Slot {
    size_t request_size = 0;
    std::optional<HttpResponse> answer;
    std::move_only_function<void()> abandon;
  };

  // Must have fill() called for the slot, at once or later.
  using Deliver =
      std::function<void(std::expected<HttpRequest, HttpProblem>, std::shared_ptr<Slot>)>;

  // `head` has read the headers and nothing else. It also stops reading while the unanswered
  // requests have `most_bytes`. `of_connection` counts the slots of all its calls.
  GrpcPipeline(const GrpcReader& head, Bytes most_bytes, size_t& of_connection, Deliver deliver)
      : head_(head),
        reader_(head),
        most_bytes_(most_bytes),
        of_connection_(of_connection),
        deliver_(std::move(deliver)) {}

  // Both return how many bytes it is done with. It holds those for which it has no room, until a
  // resume() after next_answer(); the caller's flow control must bound them.
  size_t feed(std::string_view bytes);
  size_t resume();
  size_t held() const { return held_.size() - start_; }
  // About the memory that it holds and that nothing else counts.
  size_t footprint() const;
  bool awaits_client() const { return reader_ && reader_->has_begun() && held() == 0; }

  // The client has no more to send.
  void finish();
  // Reads no more, and ends the call with `last` after the answers that are due.
  void close(HttpResponse last);

  // An answer whose part is not kNotLast ends the call.
  void fill(Slot& slot, HttpResponse answer);
  bool has_answer() const { return !slots_.empty() && slots_.front()->answer; }
  // Requires has_answer().
  HttpResponse next_answer();

  // The call is over: tells the handlers of the requests that have no answer. Returns what it held.
  size_t abandon();

 private:
  size_t read(std::string_view bytes);
  void deliver();
  std::shared_ptr<Slot> add_slot(size_t request_size);

  const GrpcReader head_;
  std::optional<GrpcReader> reader_;  // Until it is closed.
  const Bytes most_bytes_;
  size_t& of_connection_;
  const Deliver deliver_;

  std::deque<std::shared_ptr<Slot>> slots_;
  size_t request_bytes_ = 0;  // Of the slots.
  size_t answer_footprint_ = 0;
  std::string held_;
  size_t start_ = 0;  // What comes before it in `held_` has been read.
  bool is_finished_ = false;
};

}  // namespace rateio::net
