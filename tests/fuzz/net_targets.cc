// HTTP/1.1 and gRPC, as a server and as a client.
#include <sys/socket.h>

#include "api/kserve/http_route.h"
#include "net/client_protocol.h"
#include "net/compression.h"
#include "net/connection.h"
#include "net/http_reader.h"
#include "target.h"
#include "telemetry/trace.h"

namespace rateio::fuzz {
namespace {

constexpr Bytes kLargestBody{uint64_t{128} << 10};

// As text, up to the first problem.
std::vector<std::string> read_requests(std::span<const std::string_view> arrivals) {
  net::HttpReader reader(kLargestBody);
  std::vector<std::string> requests;
  std::string unread;
  for (const std::string_view bytes : arrivals) {
    for (unread += bytes;;) {
      const auto used = reader.feed(unread);
      if (!used) return check_message(used.error().message), requests;
      unread.erase(0, *used);
      if (!reader.is_done()) break;
      auto request = reader.take();
      if (!request) return check_message(request.error().message), requests;
      if (!net::inflate_body(*request, kLargestBody)) return requests;
      RATEIO_CHECK(request->body.size() <= kLargestBody.count);
      api::kserve::find_route(request->path());
      net::preferred_coding(request->header("Accept-Encoding").value_or(""));
      telemetry::parse_traceparent(request->header("traceparent").value_or(""));
      const std::string state =
          telemetry::clean_tracestate(request->header("tracestate").value_or(""));
      RATEIO_CHECK(state.size() <= 512 && telemetry::clean_tracestate(state) == state);
      requests.push_back(request->method + " " + request->target + " " +
                         std::string(request->body.view()));
    }
  }
  return requests;
}

// Where a request ends must not depend on how it was cut, or a proxy could be made to disagree.
Result<> http_request(std::string_view input) {
  const std::vector<std::string> whole = read_requests({&input, 1});
  const std::vector<std::string> cut = read_requests(pieces(input));
  for (const auto& [a, b] : std::views::zip(whole, cut)) RATEIO_CHECK(a == b);
  if (whole.empty() || cut.empty()) return fail(Code::kInvalid, "it has no request");
  return {};
}

Result<> content_coding(std::string_view input) {
  const Buffer plain = Buffer::copy_of(input);
  const net::Coding coding = input.size() % 2 == 0 ? net::Coding::kGzip : net::Coding::kDeflate;
  const Buffer packed = net::compress({&plain, 1}, coding);
  RATEIO_CHECK(sure(net::decompress(packed.view(), Bytes{input.size()})).view() == input);
  RATEIO_CHECK(input.empty() || !net::decompress(packed.view(), Bytes{input.size() - 1}));
  RATEIO_CHECK(RATEIO_TRY(net::decompress(input, kLargestBody)).size() <= kLargestBody.count);
  return {};
}

// The target decides how it answers: at once, later, in parts or never.
class Echo final : public net::HttpHandler {
 public:
  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override {
    using Part = net::HttpResponse::Part;
    ++requests;
    const auto answer = [body = request.body](Part part) {
      return [=] { return net::HttpResponse{.body = {body}, .part = part}; };
    };
    if (takes_many(request.target)) {
      exchange->respond_later(answer(request.body.empty() ? Part::kWhole : Part::kNotLast));
    } else if (request.target.contains("parts")) {
      exchange->respond_later(answer(Part::kNotLast));
      exchange->respond_later(answer(Part::kLast));
    } else if (request.target.contains("late")) {
      exchange->on_disconnect([] {});
      late.push_back(exchange);
    } else {
      exchange->respond(answer(Part::kWhole)());
    }
  }
  net::Party identify(const net::HttpRequest& head) override {
    return head.target.contains("now") ? net::Party{} : net::Party::kStranger;
  }
  bool takes_many(std::string_view target) override { return target.contains("many"); }
  net::HttpResponse explain(const net::HttpProblem& problem) override {
    check_message(problem.message);
    return {.status = problem.status, .body = {Buffer::copy_of(problem.message)}};
  }

  size_t requests = 0;
  std::vector<std::shared_ptr<net::HttpExchange>> late;
};

// One client sends the input and hangs up. Whatever it sent, the server must let go of it.
Result<> serve(std::string_view input, bool is_grpc) {
  Echo echo;
  const auto commons = std::make_shared<net::Commons>(kLargestBody);
  net::Workroom workroom(1, kLargestBody.count);
  net::Loop loop(echo, {.max_body = kLargestBody, .grpc = is_grpc, .commons = commons}, workroom);
  std::array<int, 2> ends{};
  RATEIO_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  net::Socket socket(loop.context.get_executor(), boost::asio::ip::tcp::v4(), ends[0]);
  net::Roster::Entry entry = commons->roster.enter(commons->roster.add_listener(8), loop, 1024, {});
  auto& connection = loop.connections[entry.place.id()];
  connection = net::make_connection(loop, {{std::move(socket), ""}, std::move(entry.place)});
  connection->start();

  const auto settle = [&] {
    std::array<char, 4096> space;
    while (loop.context.poll() > 0 || recv(ends[1], space.data(), space.size(), 0) > 0) {
    }
  };
  const auto answer_late = [&] {
    for (const auto& exchange : std::exchange(echo.late, {})) {
      exchange->respond_later([] { return net::HttpResponse(); });
    }
    settle();
  };
  for (const std::string_view bytes : pieces(input)) {
    send(ends[1], bytes.data(), bytes.size(), MSG_NOSIGNAL);
    settle();
  }
  const auto tell = [&](const auto& what) {
    if (!loop.connections.empty()) what(*std::shared_ptr(loop.connections.begin()->second));
    settle();
  };
  // The input's size decides what else happens first.
  const size_t ending = input.size() % 8 / 2;
  loop.leaving = loop.draining = ending == 1;
  if (ending == 1) tell([](net::Connection& own) { own.drain(); });
  if (ending == 2) tell([](net::Connection& own) { own.evict({503, "full"}); });
  for (int second = 0; ending == 3 && second < 45; ++second) {
    tell([](net::Connection& own) { own.tick(); });
  }
  if (input.size() % 2 == 0) answer_late();
  close(ends[1]);
  ends[1] = -1;
  settle();
  while (!echo.late.empty()) answer_late();
  RATEIO_CHECK(loop.connections.empty());
  loop.inbox.stop();
  loop.context.poll();
  if (echo.requests == 0) return fail(Code::kInvalid, "it has no request");
  return {};
}

// The input is what a server sends to a client that makes three calls. None gets two replies.
Result<> call(std::string_view input, bool is_grpc) {
  net::ClientRequest request =
      (is_grpc ? net::make_grpc_request : net::make_http_request)({}, "/call", {}, "body");
  request.keep = 64;
  const auto protocol = is_grpc ? net::make_grpc_protocol() : net::make_http_protocol();
  std::vector<net::ClientReply> replies;
  net::CallId calls = 0;
  for (const std::string_view bytes : pieces(input)) {
    while (calls < 3 && protocol->has_room()) protocol->begin(calls++, request);
    while (const size_t size = RATEIO_TRY(protocol->unsent()).size()) protocol->mark_sent(size);
    RATEIO_TRY(protocol->receive(bytes, replies));
  }
  protocol->receive_end(replies);
  std::vector<net::CallId> accounted = protocol->calls();
  for (const net::ClientReply& reply : replies) {
    RATEIO_CHECK(!reply.succeeded() || reply.text.size() <= request.keep);
    accounted.push_back(reply.call);
  }
  RATEIO_CHECK(std::ranges::is_permutation(accounted, std::views::iota(0UL, calls)));
  if (replies.empty()) return fail(Code::kInvalid, "it has no reply");
  return {};
}

}  // namespace

std::vector<Target> net_targets() {
  return {{"http_request", http_request},
          {"content_coding", content_coding},
          {"http_connection", [](std::string_view input) { return serve(input, false); }},
          {"grpc_connection", [](std::string_view input) { return serve(input, true); }},
          {"http_reply", [](std::string_view input) { return call(input, false); }},
          {"grpc_reply", [](std::string_view input) { return call(input, true); }}};
}

}  // namespace rateio::fuzz
