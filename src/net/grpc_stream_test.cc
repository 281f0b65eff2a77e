#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>

#include "base/clock.h"
#include "net/client.h"
#include "net/grpc_reader.h"
#include "net/http_server.h"
#include "net/local_socket.h"

namespace rateio::net::grpc_stream_test {
namespace {

using Part = HttpResponse::Part;
using testing::HasSubstr;

std::string framed(const std::string& message) { return grpc_prefix(message.size()) + message; }

HttpResponse part_of(Part part, const std::string& message, const std::string& status = "0") {
  HttpResponse response{.trailers = {{"grpc-status", status}}, .part = part};
  if (!message.empty()) response.body = {Buffer::adopt(framed(message))};
  return response;
}

class LocalSocket : public testing::Test {
 protected:
  ~LocalSocket() override { unlink(path.c_str()); }

  const std::string path =
      std::filesystem::temp_directory_path() / ("rateio-" + std::to_string(getpid()) + ".sock");
};

// Holds one call open, for the test to answer.
struct OneCall : HttpHandler {
  void handle(HttpRequest request, const std::shared_ptr<HttpExchange>& way_back) override {
    EXPECT_EQ(request.body.view(), "question");
    EXPECT_EQ(request.peer, "");
    exchange = way_back;
    exchange->on_disconnect([this] { is_abandoned = true; });
    is_open = true;
  }

  HttpResponse explain(const HttpProblem& /*problem*/) override { return {}; }

  std::atomic<bool> is_open = false;
  std::atomic<bool> is_abandoned = false;
  std::shared_ptr<HttpExchange> exchange;
};

class GrpcStream : public LocalSocket {
 protected:
  void SetUp() override {
    client.send(0, 1, request);
    poll_until([&] { return call.is_open.load(); });
  }

  void TearDown() override {
    client.cancel(1);
    call.exchange.reset();
  }

  void send(HttpResponse part) const {
    call.exchange->respond_later([part = std::move(part)] { return part; });
  }

  void poll_until(const std::function<bool()>& is_done) {
    const Time deadline = now() + std::chrono::seconds(60);
    while (!is_done()) {
      ASSERT_LT(now(), deadline);
      client.poll(now() + std::chrono::milliseconds(1), replies);
    }
  }

  ClientReply reply() {
    poll_until([&] { return !replies.empty(); });
    return replies.at(0);
  }

  OneCall call;
  HttpServer server{Listener::open_local(path).value(), call, {.grpc = true}};
  const Peer peer = local_peer(path).value();
  const ClientRequest request = [this] {
    ClientRequest made = make_grpc_request(peer.url, "/a.B/C", {}, "question");
    made.keep = size_t{1} << 24;
    return made;
  }();
  Client client{peer, 1, 1};
  std::vector<ClientReply> replies;
};

TEST_F(GrpcStream, SendsEachPartAsItComesAndInOrder) {
  const std::string large(300'000, 'x');
  HttpResponse first = part_of(Part::kNotLast, "one");
  std::atomic<bool> is_sent = false;
  first.keep_until_sent = std::shared_ptr<void>(nullptr, [&](void*) { is_sent = true; });
  send(std::move(first));
  poll_until([&] { return is_sent.load(); });
  send(part_of(Part::kNotLast, large));
  send(part_of(Part::kNotLast, ""));
  send(part_of(Part::kLast, "three"));
  const ClientReply whole = reply();
  EXPECT_TRUE(whole.succeeded());
  EXPECT_TRUE(whole.text == "one" + framed(large) + framed("three"));
  EXPECT_FALSE(call.is_abandoned);
}

TEST_F(GrpcStream, EndsWithTheStatusOfItsLastPart) {
  send(part_of(Part::kNotLast, ""));
  send(part_of(Part::kNotLast, "one"));
  send(part_of(Part::kLast, "", "14"));
  EXPECT_EQ(reply().status, 14);
}

TEST_F(GrpcStream, TellsItsHandlerWhenTheClientGoes) {
  send(part_of(Part::kNotLast, "one"));
  client.cancel(1);
  poll_until([&] { return call.is_abandoned.load(); });
  EXPECT_TRUE(replies.empty());
}

TEST_F(GrpcStream, GivesUpOnAClientThatIsFarBehind) {
  const HttpResponse part = part_of(Part::kNotLast, std::string(size_t{1} << 20, 'x'));
  for (int i = 0; i < 64; ++i) send(part);
  EXPECT_THAT(reply().text, HasSubstr("CANCEL"));
  EXPECT_TRUE(call.is_abandoned);
}

TEST_F(LocalSocket, ReplacesOnlyASocketOnWhichNobodyListens) {
  {
    const Result<Listener> first = Listener::open_local(path);
    EXPECT_TRUE(is_listening(path));
    EXPECT_THAT(Listener::open_local(path).error().message, HasSubstr("already in use"));
  }
  EXPECT_FALSE(is_listening(path));
  EXPECT_TRUE(Listener::open_local(path));

  unlink(path.c_str());
  std::ofstream(path) << "not a socket";
  EXPECT_FALSE(Listener::open_local(path));
  EXPECT_TRUE(std::filesystem::is_regular_file(path));
}

TEST_F(LocalSocket, RefusesAPathThatWouldBeCutShort) {
  EXPECT_THAT(Listener::open_local(path + std::string(108, 'x')).error().message,
              HasSubstr("1 to 107 bytes"));
}

}  // namespace
}  // namespace rateio::net::grpc_stream_test
