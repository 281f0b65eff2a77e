// Private to the server: it brings in Asio, which is slow to compile.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <functional>
#include <memory>
#include <span>

struct ssl_st;

namespace rateio::net {

// The concrete executor type spares every operation a type-erased copy.
using Executor = boost::asio::io_context::executor_type;
using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, Executor>;

// The bytes to and from one client, with or without TLS. One read and one write may be pending, and
// the link must not move meanwhile. Each moves at least one byte or fails. Its handler gets an
// error and a count, never within the call, and must keep the link alive.
class Link {
 public:
  // The socket must not block.
  Link(Socket socket, std::string peer);
  Link(Link&& other) noexcept;
  ~Link();

  // The client's IP address.
  std::string_view peer() const { return peer_; }

  // For the handshake, after which secure() takes over its session.
  Socket& socket() { return socket_; }
  void secure(std::shared_ptr<ssl_st> session);

  template <typename Handler>
  void read(std::span<char> space, Handler handler) {
    if (tls_) {
      read_tls(space, std::move(handler));
    } else {
      socket_.async_read_some(boost::asio::buffer(space.data(), space.size()), std::move(handler));
    }
  }

  // The list and its bytes must last until the handler is called.
  template <typename Handler>
  void write(std::span<const boost::asio::const_buffer> parts, Handler handler) {
    if (tls_) {
      write_tls(parts, std::move(handler));
    } else {
      socket_.async_write_some(parts, std::move(handler));
    }
  }

  // These two require that no write is pending.
  // Sends a few bytes if there is room now. Otherwise they go before the next write, or never.
  void offer(const char* literal);
  // Tells the client that nothing more will come. Reads go on. `owner` keeps the link alive.
  void finish(std::shared_ptr<const void> owner);

  // What is pending fails.
  void close();

 private:
  using Done = std::move_only_function<void(boost::system::error_code, size_t)>;
  class Tls;

  void read_tls(std::span<char> space, Done done);
  void write_tls(std::span<const boost::asio::const_buffer> parts, Done done);

  Socket socket_;
  std::string peer_;
  std::unique_ptr<Tls> tls_;
};

}  // namespace rateio::net
