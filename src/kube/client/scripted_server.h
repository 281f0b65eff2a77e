// For tests: an API server on loopback, in plain HTTP/1.1, whose every byte the test writes.
#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <list>

#include "base/check.h"
#include "kube/client/access.h"
#include "net/client_socket.h"

namespace rateio::kube {

class ScriptedServer {
 public:
  ScriptedServer() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* plain = reinterpret_cast<sockaddr*>(&address);
    RATEIO_CHECK(bind(listener_.number(), plain, size) == 0);
    RATEIO_CHECK(getsockname(listener_.number(), plain, &size) == 0);
    port_ = ntohs(address.sin_port);
  }

  // Until then, connections are refused.
  void open() { RATEIO_CHECK(listen(listener_.number(), 128) == 0); }
  Access access() const { return {.server = {.address = {.port = port_}}}; }

  // The whole of the next request on any connection, which the methods below then answer. Empty
  // if none comes in that many milliseconds.
  std::string next(int patience = 60'000) {
    while (true) {
      std::vector<pollfd> all{{listener_.number(), POLLIN, 0}};
      for (const net::Descriptor& each : connections_) all.push_back({each.number(), POLLIN, 0});
      if (poll(all.data(), all.size(), patience) == 0) return "";
      current_ = std::ranges::find_if(all, &pollfd::revents)->fd;
      if (current_ == listener_.number()) {
        connections_.emplace_back(accept4(current_, nullptr, nullptr, SOCK_CLOEXEC));
      } else if (std::string request = read_request(); !request.empty()) {
        return request;
      } else {
        cut();
      }
    }
  }

  void answer(int status, std::string_view body = "{}", std::string_view headers = "") const {
    write(fmt::format("HTTP/1.1 {} X\r\n{}Content-Length: {}\r\n\r\n{}", status, headers,
                      body.size(), body));
  }
  void begin_stream() const { write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"); }
  // An empty piece ends it.
  void stream(std::string_view piece) const {
    write(fmt::format("{:x}\r\n{}\r\n", piece.size(), piece));
  }
  void cut() {
    connections_.remove_if([&](const net::Descriptor& each) { return each.number() == current_; });
  }

 private:
  void write(std::string_view bytes) const {
    send(current_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  std::string read_request() const {
    std::string request;
    for (char c = 0; !request.ends_with("\r\n\r\n"); request += c) {
      if (recv(current_, &c, 1, 0) != 1) return "";
    }
    constexpr std::string_view kLength = "Content-Length: ";
    const size_t at = request.find(kLength);
    std::string body(at == std::string::npos ? 0 : std::stoul(request.substr(at + kLength.size())),
                     0);
    if (!body.empty()) recv(current_, body.data(), body.size(), MSG_WAITALL);
    return request + body;
  }

  net::Descriptor listener_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  uint16_t port_ = 0;
  std::list<net::Descriptor> connections_;
  int current_ = -1;
};

}  // namespace rateio::kube
