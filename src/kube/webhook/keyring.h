// The webhook's certificates, and when each gives way to the next. Times are since 1970.
#pragma once

#include "kube/objects/field.h"
#include "net/tls_identity.h"

namespace rateio::kube {

inline constexpr Duration kCertificateLife = std::chrono::days(365);
// How long a certificate is in every caBundle before it is served, for each API server to see it.
inline constexpr Duration kTrustDelay = std::chrono::minutes(1);

// It signs itself, so no authority's key has to be kept.
struct KeyPair {
  // Both are PEM.
  std::string certificate;
  std::string key;
  Duration valid_from{};
  Duration valid_until{};

  // A host is a name or an IP address.
  static Result<KeyPair> issue(std::span<const std::string> hosts, Duration now);
  // Nothing if either is damaged, or they do not belong together.
  static std::optional<KeyPair> parse(std::string certificate, std::string key);

  Result<net::TlsIdentity> identity() const;
  bool serves(std::span<const std::string> hosts, Duration now) const;
  friend bool operator==(const KeyPair&, const KeyPair&) = default;
};

// What the replicas share, in a Secret.
struct Keyring {
  std::optional<KeyPair> current;
  // Trusted, and not yet served.
  std::optional<KeyPair> next;
  // The certificate before the current one, which a replica that lags may still serve.
  std::string previous;

  // What is damaged counts as missing.
  static Keyring read(Field secret);
  // A merge patch of the Secret's data.
  Json data() const;
  // What the API server must trust.
  std::string bundle() const;

  friend bool operator==(const Keyring&, const Keyring&) = default;
};

// The keyring as it should be now, which has a current credential. `trusted_for` is how long the
// API server has been known to have its bundle, if it has.
Result<Keyring> rotate(Keyring ring, std::span<const std::string> hosts, Duration now,
                       std::optional<Duration> trusted_for);

}  // namespace rateio::kube
