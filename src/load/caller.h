// The calls that come before a run and between runs.
#pragma once

#include "load/exchange.h"
#include "load/target.h"
#include "net/client.h"

namespace rateio::load {

// For what is not measured: connecting, the metadata, and a model's first run.
inline constexpr Duration kPatience = std::chrono::seconds(10);
inline constexpr size_t kLargestMetadata = size_t{4} << 20;
// Trial requests are sent one at a time, up to this many or until this time is up.
inline constexpr int kMostProbes = 5;
inline constexpr Duration kProbingTime = std::chrono::milliseconds(500);

// Makes one call at a time. Its gRPC requests must outlive it. Where the time ran out, a call
// gives nothing.
class Caller {
 public:
  Caller(const net::Peer& peer, const Interrupt& interrupt)
      : client_(peer, 1, 1), interrupt_(interrupt) {}

  std::optional<net::ClientReply> call(const net::ClientRequest& request, Duration patience) {
    return call_until(request, [deadline = now() + patience] { return deadline; });
  }

  // The answer's times count from the start of the call.
  std::optional<net::ClientReply> call(OpenAiRequest request, bool is_streamed, Duration patience,
                                       Answer& answer) {
    const Time start = now();
    Exchange exchange(std::move(request), is_streamed, start);
    auto reply =
        call_until(exchange.request, [&] { return start + exchange.deadline({}, patience); });
    if (reply) exchange.reader.finish(*reply);
    answer = exchange.reader.answer();
    return reply;
  }

 private:
  std::optional<net::ClientReply> call_until(const net::ClientRequest& request, auto deadline) {
    client_.send(0, ++call_, request);
    std::vector<net::ClientReply> replies;
    while (now() < deadline() && !interrupt_) {
      client_.poll(std::min(deadline(), now() + kLongestSleep), replies);
      if (!replies.empty() && replies.back().call == call_) return std::move(replies.back());
    }
    client_.cancel(call_);
    return std::nullopt;
  }

  net::Client client_;
  const Interrupt& interrupt_;
  net::CallId call_ = 0;
};

}  // namespace rateio::load
