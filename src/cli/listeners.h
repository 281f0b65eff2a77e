#pragma once

#include <memory>

#include "config/config.h"
#include "net/http_server.h"

namespace prometheus {
class Registry;
}  // namespace prometheus

namespace rateio::usage {
class AuditLog;
}  // namespace rateio::usage

namespace rateio::cli {

// Fails where Listeners::open() would refuse the files under `tls`, and warns where it would.
Result<> check_certificates(const config::Config& config);

// The server's three ports.
class Listeners {
 public:
  struct Handlers {
    net::HttpHandler& http;
    net::HttpHandler& grpc;
    net::HttpHandler& metrics;
  };

  // Binds them, and answers nobody yet.
  static Result<Listeners> open(const config::Config& config);
  Listeners(Listeners&& other) noexcept;
  ~Listeners();

  // All of them must outlive close().
  void serve(const Handlers& handlers, usage::AuditLog& audit, prometheus::Registry& registry);

  // For a reload, from one other thread: refuses what it could not apply, and then applies it.
  Result<> check(const config::Config& fresh);
  void apply(const config::Config& fresh);

  // Still takes work, but tells HTTP clients to connect anew for their next request.
  void leave();
  // Takes no more work. Metrics are served until close().
  void drain();
  // Returns once the requests in flight are answered.
  void close();

 private:
  struct State;

  explicit Listeners(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace rateio::cli
