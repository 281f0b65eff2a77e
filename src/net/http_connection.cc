// HTTP/1.1 on one connection: a request at a time, in order.
#include <fmt/format.h>

#include <array>
#include <cstring>

#include "base/clock.h"
#include "net/compression.h"
#include "net/connection.h"
#include "net/http_reader.h"

namespace rateio::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

// Of a stream, beyond what the kernel holds. A client that is further behind is closed.
constexpr size_t kMostUnsent = size_t{64} << 20;
// What one connection may read before the others of its thread get their turn.
constexpr size_t kLargestRead = size_t{512} << 10;
// An answer larger than this takes over a millisecond to encode or to compress.
constexpr size_t kLightAnswer = size_t{64} << 10;

// Bytes of a stream as they go on the wire, and what is held until they have gone.
struct Parts {
  std::string bytes;
  std::vector<std::shared_ptr<const void>> held;
};

HttpResponse compressed(HttpResponse response, Coding coding) {
  response.body = {compress(response.body, coding)};
  response.add_header("Content-Encoding", std::string(to_string(coding)));
  return response;
}

class HttpConnection final : public Connection,
                             public HttpExchange,
                             public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(Loop& loop, Guest guest)
      : loop_(loop),
        guest_(std::move(guest)),
        reader_(loop.options.max_body, loop.screen(), link_.peer()) {}

  void start() override;
  void refuse(const HttpProblem& problem) override;
  void evict(const HttpProblem& problem) override;
  void tick() override;
  void drain() override;

  void respond(HttpResponse response) override;
  void respond_later(std::move_only_function<HttpResponse()> make) override;
  void respond_at_length(size_t size, std::move_only_function<HttpResponse()> make) override;
  void on_disconnect(std::move_only_function<void()> callback) override;

 private:
  // A stream is in kHandling whenever it has nothing to send.
  enum class Phase { kReading, kHandling, kWriting, kLingering, kClosed };

  void read();
  void parse();
  void handle(HttpRequest request);
  void respond_aside(size_t size, std::move_only_function<HttpResponse()> make);
  void add_part(HttpResponse part);
  void write_parts();
  void write();
  void finish_response();
  void note_progress(size_t count);
  void wait_for_client();
  void close();

  Loop& loop_;
  Guest guest_;
  Link& link_ = guest_.link;
  Phase phase_ = Phase::kReading;
  // The one member that the workroom reads.
  std::atomic<bool> is_closed_ = false;
  // Ticks since the phase began or the client last made progress in it.
  int quiet_seconds_ = 0;
  // Bytes moved since then.
  size_t progress_ = 0;
  bool has_answered_ = false;

  HttpReader reader_;
  bool read_pending_ = false;
  // Received and not yet parsed: input_[begin_, end_).
  std::array<char, HttpReader::kMaxHead> input_;
  size_t begin_ = 0;
  size_t end_ = 0;

  // Of the request being handled.
  bool keep_alive_ = false;
  bool head_only_ = false;
  bool knows_chunks_ = true;
  // A stream has begun, and its last part is yet to come.
  bool has_more_ = false;
  Coding coding_ = Coding::kIdentity;
  std::string target_;
  std::move_only_function<void()> on_disconnect_;

  HttpResponse response_;
  std::string head_;
  Parts sending_;
  Parts waiting_;
  std::vector<boost::asio::const_buffer> unsent_;
};

void HttpConnection::start() {
  wait_for_client();
  read();
}

// A read stays pending while a request is handled, which is how a disconnect is noticed.
void HttpConnection::read() {
  if (read_pending_ || phase_ == Phase::kClosed) return;
  if (phase_ == Phase::kLingering) begin_ = end_;
  std::memmove(input_.data(), input_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);

  const bool into_body = phase_ == Phase::kReading && !reader_.body_space().empty();
  const std::span<char> space = into_body ? reader_.body_space() : std::span(input_).subspan(end_);
  if (space.empty()) return;  // Pipelined requests wait their turn in the kernel.
  read_pending_ = true;
  // A refusal lets go of the body, while this read may still be pending.
  auto on_read = [this, self = shared_from_this(), into_body,
                  body = into_body ? reader_.head().body : Buffer()](error_code error,
                                                                     size_t count) {
    read_pending_ = false;
    if (error) {
      // A client that has only stopped sending still gets what is ready.
      keep_alive_ = false;
      if (phase_ != Phase::kWriting || has_more_) close();
      return;
    }
    if (!into_body) end_ += count;
    if (phase_ == Phase::kReading) {
      if (into_body) reader_.fill_body(count);
      // Sending buys time for a body, but not for a head.
      if (reader_.has_head()) note_progress(count);
      parse();
    }
    read();
  };
  link_.read(space.first(std::min(space.size(), kLargestRead)), std::move(on_read));
}

void HttpConnection::parse() {
  const bool had_head = reader_.has_head();
  if (!reader_.has_started()) note_progress(kLeastProgress);
  const auto used = reader_.feed({input_.data() + begin_, end_ - begin_});
  if (!used) {
    refuse(used.error());
    return;
  }
  begin_ += *used;
  if (!had_head && reader_.has_head()) {
    auto problem = loop_.recognise(guest_, reader_.head());
    if (!problem && !reader_.is_done()) problem = loop_.hold(guest_, reader_.footprint());
    if (problem) {
      refuse(*problem);
      return;
    }
    if (!reader_.is_done()) note_progress(kLeastProgress);
  }
  if (!reader_.is_done()) {
    if (reader_.take_expectation()) {
      // If this does not fit, the client sends its body anyway after a pause.
      link_.offer("HTTP/1.1 100 Continue\r\n\r\n");
    }
  } else if (auto request = reader_.take()) {
    handle(std::move(*request));
  } else {
    refuse(request.error());
  }
}

void HttpConnection::handle(HttpRequest request) {
  phase_ = Phase::kHandling;
  guest_.place.be_busy();
  std::ignore = loop_.hold(guest_, 0);
  keep_alive_ = request.keep_alive;
  head_only_ = request.method == "HEAD";
  target_ = request.target;
  knows_chunks_ = !request.is_http_1_0;
  coding_ = preferred_coding(request.header("Accept-Encoding").value_or(""));
  loop_.handle(std::move(request), shared_from_this());
}

void HttpConnection::refuse(const HttpProblem& problem) {
  keep_alive_ = head_only_ = false;
  HttpProblem placed = problem;
  if (placed.target.empty()) placed.target = phase_ == Phase::kReading ? reader_.target() : target_;
  reader_.reset();
  respond(loop_.explain(placed));
}

// After an answer, clients expect an idle connection to end without a word.
void HttpConnection::evict(const HttpProblem& problem) {
  if (phase_ == Phase::kReading && (reader_.has_started() || !has_answered_)) refuse(problem);
  if (phase_ == Phase::kHandling) {
    // Its request came just after it was chosen.
    keep_alive_ = false;
    guest_.place.leave();
  } else {
    close();
  }
}

void HttpConnection::on_disconnect(std::move_only_function<void()> callback) {
  if (phase_ == Phase::kHandling) on_disconnect_ = std::move(callback);
}

void HttpConnection::respond_later(std::move_only_function<HttpResponse()> make) {
  loop_.inbox.post([this, self = shared_from_this(), make = std::move(make)]() mutable {
    if (phase_ != Phase::kHandling && !has_more_) return;
    try {
      respond(make());
    } catch (const std::bad_alloc&) {
      // The connection ends either way, so that no later part can pass for another response.
      if (auto callback = std::exchange(on_disconnect_, nullptr)) callback();
      if (has_more_ || !waiting_.bytes.empty()) {
        close();
      } else {
        refuse(out_of_memory());
      }
    }
  });
}

void HttpConnection::respond_at_length(size_t size, std::move_only_function<HttpResponse()> make) {
  if (size <= kLightAnswer || !loop_.options.has_workroom) {
    respond_later(std::move(make));
    return;
  }
  loop_.inbox.post([this, self = shared_from_this(), size, make = std::move(make)]() mutable {
    if (phase_ == Phase::kHandling) respond_aside(size, std::move(make));
  });
}

void HttpConnection::respond_aside(size_t size, std::move_only_function<HttpResponse()> make) {
  auto run = [self = shared_from_this(), make = std::move(make)]() mutable {
    if (self->is_closed_) return;
    try {
      self->respond_later([made = make()]() mutable { return std::move(made); });
    } catch (const std::bad_alloc&) {
      self->respond_later([]() -> HttpResponse { throw std::bad_alloc(); });
    }
  };
  loop_.workroom.post({.party = guest_.party, .weight = size, .run = std::move(run)});
}

void HttpConnection::respond(HttpResponse response) {
  if (response.part != HttpResponse::Part::kWhole) {
    add_part(std::move(response));
    return;
  }
  on_disconnect_ = nullptr;
  if (response.status == 200 && coding_ != Coding::kIdentity) {
    const Coding coding = std::exchange(coding_, Coding::kIdentity);
    if (const size_t size = response.size(); size > kLightAnswer && loop_.options.has_workroom) {
      respond_aside(size,
                    [plain = std::move(response), coding] { return compressed(plain, coding); });
      return;  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the function frees its closure
    }
    response = compressed(std::move(response), coding);
  }
  // A receipt stands for tensors, and not for the JSON that was made of them, which comes first.
  if (auto problem = loop_.hold(guest_, response.body.empty() ? 0 : response.body.front().size())) {
    problem->target = target_;
    response = loop_.explain(*problem);
  }
  phase_ = Phase::kWriting;
  quiet_seconds_ = 0;
  keep_alive_ = keep_alive_ && !loop_.leaving;
  response_ = std::move(response);
  head_ = response_.head(keep_alive_, false);
  unsent_.assign({asio::buffer(head_)});
  for (const Buffer& part : response_.body) {
    if (!head_only_ && !part.empty()) unsent_.emplace_back(part.data(), part.size());
  }
  write();
}

void HttpConnection::add_part(HttpResponse part) {
  std::string& out = waiting_.bytes;
  if (!std::exchange(has_more_, true)) {
    keep_alive_ = keep_alive_ && knows_chunks_ && !loop_.leaving;
    out = part.head(keep_alive_, knows_chunks_);
  }
  for (const Buffer& bytes : part.body) {
    if (bytes.empty()) continue;  // An empty chunk would end the stream.
    if (knows_chunks_) fmt::format_to(std::back_inserter(out), "{:x}\r\n", bytes.size());
    out += bytes.view();
    if (knows_chunks_) out += "\r\n";
  }
  waiting_.held.push_back(std::move(part.keep_until_sent));
  if (part.part == HttpResponse::Part::kLast) {
    if (knows_chunks_) out += "0\r\n\r\n";
    has_more_ = false;
    on_disconnect_ = nullptr;
  }
  if (phase_ == Phase::kHandling) {
    quiet_seconds_ = 0;
    write_parts();
  } else if (out.size() > kMostUnsent) {
    close();
  }
}

// Requires that no write is pending.
void HttpConnection::write_parts() {
  std::swap(sending_, waiting_);
  waiting_.bytes.clear();
  waiting_.held.clear();
  if (!sending_.bytes.empty()) {
    phase_ = Phase::kWriting;
    unsent_.assign({asio::buffer(sending_.bytes)});
    write();
  } else if (has_more_) {
    sending_.held.clear();
    phase_ = Phase::kHandling;
    guest_.place.be_busy();
  } else {
    finish_response();
  }
}

void HttpConnection::write() {
  link_.write(unsent_, [this, self = shared_from_this()](error_code error, size_t count) {
    if (error || phase_ == Phase::kClosed) {
      close();
      return;
    }
    note_progress(count);
    auto part = unsent_.begin();
    for (; part != unsent_.end() && count >= part->size(); ++part) count -= part->size();
    unsent_.erase(unsent_.begin(), part);
    if (unsent_.empty()) {
      write_parts();
      return;
    }
    unsent_.front() += count;
    write();
  });
}

void HttpConnection::finish_response() {
  response_ = {};
  // Swapped out rather than cleared, so that an idle connection keeps no memory of a stream's.
  std::ignore = std::exchange(sending_, {});
  std::ignore = std::exchange(waiting_, {});
  std::ignore = loop_.hold(guest_, 0);
  has_answered_ = true;
  wait_for_client();
  if (keep_alive_) {
    phase_ = Phase::kReading;
    if (begin_ < end_) parse();
    if (loop_.draining) drain();
  } else {
    // Closing with bytes unread would reset the connection, and a client that is still sending its
    // body would lose the answer. So read on until it closes its side.
    phase_ = Phase::kLingering;
    link_.finish(shared_from_this());
  }
  read();
}

void HttpConnection::note_progress(size_t count) {
  progress_ += count;
  if ((progress_ < kLeastProgress && !loop_.draining) || !loop_.progress_counts()) return;
  progress_ = 0;
  quiet_seconds_ = 0;
  phase_ == Phase::kReading ? guest_.place.wait_from(now()) : guest_.place.be_busy();
}

void HttpConnection::wait_for_client() {
  progress_ = 0;
  quiet_seconds_ = 0;
  guest_.place.wait_from(now());
}

void HttpConnection::tick() {
  if (phase_ == Phase::kHandling) return;
  ++quiet_seconds_;
  if (phase_ == Phase::kReading && reader_.has_started()) {
    const int limit = reader_.has_head() ? loop_.stall_seconds() : loop_.head_seconds();
    if (quiet_seconds_ > limit) refuse(stalled(limit));
    return;
  }
  // The first tick may come at once.
  if (phase_ == Phase::kWriting && quiet_seconds_ == 2) guest_.place.wait_from(now());
  int limit = kIdleSeconds;
  if (phase_ == Phase::kWriting) limit = loop_.stall_seconds();
  if (phase_ == Phase::kLingering) limit = loop_.linger_seconds();
  if (quiet_seconds_ > limit) close();
}

void HttpConnection::drain() {
  if (phase_ == Phase::kReading && !reader_.has_started()) close();
}

void HttpConnection::close() {
  if (std::exchange(phase_, Phase::kClosed) == Phase::kClosed) return;
  has_more_ = false;
  is_closed_ = true;
  const auto self = shared_from_this();
  loop_.close(guest_);
  if (auto callback = std::exchange(on_disconnect_, nullptr)) callback();
}

}  // namespace

std::shared_ptr<Connection> make_http_connection(Loop& loop, Guest guest) {
  return std::make_shared<HttpConnection>(loop, std::move(guest));
}

}  // namespace rateio::net
