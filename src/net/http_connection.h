// Private to the HTTP server: it brings in Asio, which is slow to compile.
#pragma once

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <unordered_set>

#include "net/compression.h"
#include "net/http_reader.h"
#include "net/http_server.h"

namespace rateio::net {

// The concrete executor type spares every operation a type-erased copy.
using Executor = boost::asio::io_context::executor_type;
using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, Executor>;

class HttpConnection;

// What the connections of one thread share. Only that thread touches it, but for `context`.
struct HttpLoop {
  HttpHandler& handler;
  Bytes max_body;
  std::atomic<uint32_t>& open_connections;
  boost::asio::io_context context{1};
  std::unordered_set<std::shared_ptr<HttpConnection>> connections;
  bool draining = false;
  bool burst_pending = false;
};

class HttpConnection final : public HttpExchange,
                             public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(HttpLoop& loop, Socket socket)
      : loop_(loop), socket_(std::move(socket)), reader_(loop.max_body) {}

  void start();
  // Answers with the problem and closes.
  void refuse(const HttpProblem& problem);
  // Called every second, in place of a timer for each request.
  void tick();
  void close_if_idle();

  void respond(HttpResponse response) override;
  void respond_later(std::move_only_function<HttpResponse()> make) override;
  void on_disconnect(std::move_only_function<void()> callback) override;

 private:
  enum class Phase { kReading, kHandling, kWriting, kLingering, kClosed };

  void read();
  void parse();
  void handle(HttpRequest request);
  void write();
  void finish_response();
  void note_progress();
  void close();

  HttpLoop& loop_;
  Socket socket_;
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
  Coding coding_ = Coding::kIdentity;
  std::move_only_function<void()> on_disconnect_;

  HttpResponse response_;
  std::string head_;
  std::vector<boost::asio::const_buffer> unsent_;
};

}  // namespace rateio::net
