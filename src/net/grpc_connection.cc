// One HTTP/2 connection of gRPC calls: moves bytes between its socket and its session, passes the
// session's events to the calls, and ends when its client idles, stalls or holds too much.
#include <algorithm>
#include <unordered_map>

#include "base/clock.h"
#include "net/grpc_call.h"

namespace rateio::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

constexpr size_t kFirstRead = size_t{4} << 10;
constexpr size_t kLargestGrpcRead = size_t{64} << 10;
constexpr size_t kLargestWrite = size_t{256} << 10;

class GrpcConnection final : public Connection,
                             public GrpcChannel,
                             public std::enable_shared_from_this<GrpcConnection> {
 public:
  using GrpcChannel::GrpcChannel;

  void start() override;
  void refuse(const HttpProblem& problem) override;
  void evict(const HttpProblem& problem) override;
  void tick() override;
  void drain() override;
  void flush() override;

  void on_open(int32_t stream) override;
  void on_header(int32_t stream, std::string_view name, std::string_view value) override;
  void on_data(int32_t stream, std::string_view bytes) override;
  void on_frame(int32_t stream, bool is_last) override;
  Http2Session::Piece fill(int32_t stream, std::span<char> space) override;
  void on_close(int32_t stream) override;

 private:
  GrpcCall* find(int32_t stream);
  void hang_up(const HttpProblem& problem);
  void read();
  void send();
  void write();
  bool tick_calls();
  void close();

  std::unordered_map<int32_t, std::shared_ptr<GrpcCall>> calls_;
  // Grows once a read has filled it.
  std::vector<char> input_ = std::vector<char>(kFirstRead);
  // Set once it holds too much. It then deals with no more frames, and ends.
  std::optional<HttpProblem> excess_;
  std::string output_;
  asio::const_buffer unsent_;
  bool writing_ = false;
  bool lingering_ = false;
  bool closed_ = false;
  int quiet_seconds_ = 0;
  int seconds_since_read_ = 0;
};

void GrpcConnection::start() {
  guest.place.wait_from(now());
  flush();
  read();
}

// A client that is only sent away connects again until its deadline, so one that would never be let
// in has its call failed.
void GrpcConnection::refuse(const HttpProblem& problem) {
  if (problem.status == 503) {
    session.say_goodbye(problem.message);
    flush();
  } else {
    refusal = problem;
  }
}

void GrpcConnection::evict(const HttpProblem& problem) {
  if (guest.party == Party::kStranger ||
      std::ranges::all_of(calls_, [](const auto& own) { return own.second->awaits_client(); })) {
    hang_up(problem);
    return;
  }
  // A call came just after it was chosen.
  guest.place.leave();
  session.say_goodbye();
  flush();
}

void GrpcConnection::hang_up(const HttpProblem& problem) {
  session.say_goodbye(problem.message);
  send();
  close();
}

GrpcCall* GrpcConnection::find(int32_t stream) {
  if (excess_) return nullptr;
  const auto found = calls_.find(stream);
  return found == calls_.end() ? nullptr : found->second.get();
}

void GrpcConnection::on_open(int32_t stream) {
  calls_.try_emplace(stream, std::make_shared<GrpcCall>(shared_from_this(), stream));
  quiet_seconds_ = 0;
}

void GrpcConnection::on_header(int32_t stream, std::string_view name, std::string_view value) {
  if (GrpcCall* call = find(stream)) call->on_header(name, value);
}

void GrpcConnection::on_data(int32_t stream, std::string_view bytes) {
  if (GrpcCall* call = find(stream)) {
    call->on_data(bytes);
    // One read can begin a thousand messages.
    excess_ = loop.hold(guest, footprint);
  } else {
    session.consume(stream, bytes.size());
  }
}

void GrpcConnection::on_frame(int32_t stream, bool is_last) {
  if (GrpcCall* call = find(stream)) call->on_frame(is_last);
}

Http2Session::Piece GrpcConnection::fill(int32_t stream, std::span<char> space) {
  GrpcCall* call = find(stream);
  return call != nullptr ? call->fill(space) : Http2Session::Piece();
}

void GrpcConnection::on_close(int32_t stream) {
  if (const auto entry = calls_.extract(stream)) entry.mapped()->end();
  if (calls_.empty()) guest.place.wait_from(now());
}

void GrpcConnection::read() {
  guest.link.read(input_, [this, self = shared_from_this()](error_code error, size_t count) {
    seconds_since_read_ = 0;
    is_corked = true;
    const bool failed =
        error || closed_ || (!lingering_ && !session.receive({input_.data(), count}));
    is_corked = false;
    if (failed) {
      close();
      return;
    }
    if (count == input_.size()) input_.resize(kLargestGrpcRead);
    flush();
    read();
  });
}

void GrpcConnection::flush() {
  if (is_corked || closed_) return;
  if (!excess_) excess_ = loop.hold(guest, footprint);
  excess_ ? hang_up(*excess_) : send();
}

void GrpcConnection::send() {
  if (writing_ || lingering_ || closed_) return;
  output_.clear();
  is_corked = true;
  const bool is_usable = session.send(output_, kLargestWrite);
  is_corked = false;
  if (!is_usable) {
    close();
  } else if (!output_.empty()) {
    writing_ = true;
    unsent_ = asio::buffer(output_);
    write();
  } else if (session.is_over()) {
    // Closing with bytes unread would reset the connection, and could lose the last answers.
    lingering_ = true;
    quiet_seconds_ = 0;
    guest.link.finish(shared_from_this());
  }
}

void GrpcConnection::write() {
  const auto on_written = [this, self = shared_from_this()](error_code error, size_t count) {
    unsent_ += count;
    if (!error && unsent_.size() > 0) {
      write();
      return;
    }
    writing_ = false;
    error ? close() : flush();
  };
  guest.link.write({&unsent_, 1}, on_written);
}

void GrpcConnection::drain() {
  is_corked = true;
  for (const auto& [id, call] : calls_) call->drain();
  is_corked = false;
  session.say_goodbye();
  flush();
}

// Calls share the link, so while any moves the others may just be waiting their turn.
bool GrpcConnection::tick_calls() {
  const bool has_moved = progress >= (loop.draining ? 1 : kLeastProgress);
  if (has_moved) progress = 0;
  const bool progressed = has_moved && loop.progress_counts();
  bool awaits_client = true;
  is_corked = true;
  for (const auto& [id, call] : calls_) {
    call->tick(progressed);
    awaits_client = awaits_client && call->awaits_client();
  }
  is_corked = false;
  if (!calls_.empty() && guest.party != Party::kStranger) {
    awaits_client && !progressed ? guest.place.wait_from(now()) : guest.place.be_busy();
  }
  return progressed;
}

void GrpcConnection::tick() {
  const bool progressed = tick_calls();
  if (!writing_ && !progressed) std::string().swap(output_);
  // A stream may rest for ever, but its client may have vanished. Sending to it finds that out.
  if (++seconds_since_read_ % kIdleSeconds == 0 && !calls_.empty()) session.ping();
  const bool awaits_us = !calls_.empty() && !writing_ && !lingering_;
  quiet_seconds_ = progressed || awaits_us ? 0 : quiet_seconds_ + 1;
  int limit = writing_ || refusal ? loop.stall_seconds() : kIdleSeconds;
  if (!session.has_heard_a_frame()) limit = loop.head_seconds();
  if (lingering_) limit = loop.linger_seconds();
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
  const auto self = shared_from_this();
  loop.close(guest);
  for (const auto& [id, call] : std::exchange(calls_, {})) call->end();
}

}  // namespace

std::shared_ptr<Connection> make_grpc_connection(Loop& loop, Guest guest) {
  return std::make_shared<GrpcConnection>(loop, std::move(guest));
}

}  // namespace rateio::net
