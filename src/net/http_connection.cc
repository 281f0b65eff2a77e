// HTTP/1.1 on one connection: a request at a time, in order.
#include <fmt/format.h>

#include <array>
#include <cstring>

#include "net/compression.h"
#include "net/connection.h"
#include "net/http_reader.h"

namespace rateio::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

// Of a stream, beyond what the kernel holds. A client that is further behind is closed.
constexpr size_t kMostUnsent = size_t{64} << 20;

// Bytes of a stream as they go on the wire, and what is held until they have gone.
struct Parts {
  std::string bytes;
  std::vector<std::shared_ptr<const void>> held;
};

class HttpConnection final : public Connection,
                             public HttpExchange,
                             public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(Loop& loop, Link link)
      : loop_(loop),
        link_(std::move(link)),
        reader_(loop.options.max_body, loop.screen(), link_.peer()) {}

  void start() override;
  void refuse(const HttpProblem& problem) override;
  void tick() override;
  void drain() override;

  void respond(HttpResponse response) override;
  void respond_later(std::move_only_function<HttpResponse()> make) override;
  void on_disconnect(std::move_only_function<void()> callback) override;

 private:
  // A stream is in kHandling whenever it has nothing to send.
  enum class Phase { kReading, kHandling, kWriting, kLingering, kClosed };

  void read();
  void parse();
  void handle(HttpRequest request);
  void add_part(HttpResponse part);
  void write_parts();
  void write();
  void finish_response();
  void note_progress();
  void close();

  Loop& loop_;
  Link link_;
  Phase phase_ = Phase::kReading;
  // Ticks since the phase began or the client last made progress in it.
  int quiet_seconds_ = 0;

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

void HttpConnection::start() { read(); }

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
  link_.read(space, [this, self = shared_from_this(), into_body](error_code error, size_t count) {
    read_pending_ = false;
    if (error) {
      // A client that has only stopped sending still gets what is ready.
      keep_alive_ = false;
      if (phase_ != Phase::kWriting || has_more_) close();
      return;
    }
    if (into_body) {
      reader_.fill_body(count);
    } else {
      end_ += count;
    }
    if (phase_ == Phase::kReading) parse();
    read();
  });
}

void HttpConnection::parse() {
  // Trickling bytes buys time for a body, but not for a head.
  if (!reader_.has_started() || reader_.has_head()) note_progress();
  const auto used = reader_.feed({input_.data() + begin_, end_ - begin_});
  if (!used) {
    refuse(used.error());
    return;
  }
  begin_ += *used;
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
  respond(loop_.handler.explain(placed));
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

void HttpConnection::respond(HttpResponse response) {
  if (response.part != HttpResponse::Part::kWhole) {
    add_part(std::move(response));
    return;
  }
  phase_ = Phase::kWriting;
  quiet_seconds_ = 0;
  on_disconnect_ = nullptr;
  keep_alive_ = keep_alive_ && !loop_.leaving;
  if (response.status == 200 && coding_ != Coding::kIdentity) {
    response.body = {compress(response.body, coding_)};
    response.add_header("Content-Encoding", std::string(to_string(coding_)));
  }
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
    auto part = unsent_.begin();
    for (; part != unsent_.end() && count >= part->size(); ++part) count -= part->size();
    unsent_.erase(unsent_.begin(), part);
    note_progress();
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
  quiet_seconds_ = 0;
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

void HttpConnection::note_progress() {
  if (loop_.progress_counts()) quiet_seconds_ = 0;
}

void HttpConnection::tick() {
  if (phase_ == Phase::kHandling) return;
  ++quiet_seconds_;
  if (phase_ == Phase::kReading && reader_.has_started()) {
    if (quiet_seconds_ > loop_.stall_seconds()) {
      refuse({408, fmt::format("the request stalled for {} s", loop_.stall_seconds())});
    }
    return;
  }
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
  loop_.close(shared_from_this(), link_);
  if (auto callback = std::exchange(on_disconnect_, nullptr)) callback();
}

}  // namespace

std::shared_ptr<Connection> make_http_connection(Loop& loop, Link link) {
  return std::make_shared<HttpConnection>(loop, std::move(link));
}

}  // namespace rateio::net
