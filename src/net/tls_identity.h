#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <string>

#include "base/error.h"

struct ssl_st;
struct ssl_ctx_st;

namespace rateio::net {

struct PemFile {
  // As errors call it.
  std::string name;
  std::string text;
};

struct PemFiles {
  // The server's own comes first, and then its chain.
  PemFile certificate;
  PemFile key;
  // With it, a client must show a certificate that one of these authorities has signed.
  std::optional<PemFile> client_authorities;
};

// A certificate and its key, ready to be served. It never changes, and is safe from any thread.
class TlsIdentity {
 public:
  // Never asks for a passphrase. No error holds any of a key.
  static Result<TlsIdentity> parse(const PemFiles& files);

  // The server's side of a session on that socket, which it never closes. Null if memory runs out.
  std::shared_ptr<ssl_st> accept(int descriptor, bool grpc) const;

  // `"CN=rateio.example" (serial 0A1B), valid from ... until ...`
  const std::string& description() const { return description_; }
  std::time_t valid_from() const { return valid_from_; }
  std::time_t valid_until() const { return valid_until_; }

 private:
  TlsIdentity() = default;

  std::shared_ptr<ssl_ctx_st> context_;
  std::string description_;
  std::time_t valid_from_ = 0;
  std::time_t valid_until_ = 0;
};

}  // namespace rateio::net
