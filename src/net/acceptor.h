// Private to the server: it brings in Asio, which is slow to compile.
#pragma once

#include <boost/asio/steady_timer.hpp>

#include "net/connection.h"

namespace rateio::net {

// Takes a listener's connections and deals them out to the loops. It runs on the first loop.
class Acceptor {
 public:
  Acceptor(Listener listener, std::vector<Loop*> loops);
  ~Acceptor();

  // From the first loop's thread.
  void close();

 private:
  void accept();
  void hand_to(Loop& loop, Socket socket);
  void recover();
  void turn_away();
  void pause(Duration length);
  void warn(std::string_view what);

  const std::vector<Loop*> loops_;
  const HttpServer::Options& options_;
  Roster& roster_;
  Roster::Scope& scope_;
  boost::asio::basic_socket_acceptor<boost::asio::ip::tcp, Executor> socket_;
  boost::asio::ip::tcp::endpoint peer_;
  boost::asio::steady_timer timer_;
  // Held so that there is one to refuse a client with.
  int last_descriptor_;
  size_t next_loop_ = 0;
  Time next_warning_;
};

}  // namespace rateio::net
