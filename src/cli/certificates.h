#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/sha256.h"
#include "config/tls.h"
#include "net/http_server.h"
#include "net/tls_identity.h"

namespace prometheus {
class Gauge;
class Registry;
}  // namespace prometheus

namespace rateio::usage {
class AuditLog;
}  // namespace rateio::usage

namespace rateio::cli {

// The certificate that new connections get, which follows its files. Safe from any thread.
class Certificates final : public net::TlsKeeper {
 public:
  struct Loaded {
    config::Tls files;
    // Of all that was read.
    Sha256 digest{};
    std::shared_ptr<const net::TlsIdentity> identity;
  };

  static Result<Loaded> load(const config::Tls& files);
  static void warn_if_out_of_date(const net::TlsIdentity& identity);

  // Watches the files until it is destroyed, which the other two must outlast.
  Certificates(Loaded first, usage::AuditLog& audit, prometheus::Registry& registry);

  void replace(Loaded fresh);

  std::shared_ptr<const net::TlsIdentity> identity() override { return identity_; }
  void note_failed_handshake(std::string_view peer, const Failure& failure) override;

 private:
  void watch(const std::stop_token& stop);
  // These two require the lock.
  void install(Loaded fresh);
  void follow(const config::Tls& files, const Result<net::PemFiles>& read, const Sha256& digest);

  usage::AuditLog& audit_;
  prometheus::Gauge& expiry_;
  std::atomic<std::shared_ptr<const net::TlsIdentity>> identity_;
  std::atomic<Time> next_complaint_{Time()};

  // Guards the members down to the thread. No connection takes it.
  std::mutex mutex_;
  Loaded current_;
  // What the files held when they were last taken or refused.
  Sha256 judged_;
  bool has_expired_ = false;
  std::jthread thread_;
};

}  // namespace rateio::cli
