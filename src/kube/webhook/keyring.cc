#include "kube/webhook/keyring.h"

#include <absl/strings/escaping.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <algorithm>

namespace rateio::kube {
namespace {

// An API server's clock may be behind ours.
constexpr Duration kBackdating = std::chrono::hours(1);

template <auto kFree>
struct Freeing {
  void operator()(auto* owned) const { kFree(owned); }
};
using OwnedBio = std::unique_ptr<BIO, Freeing<BIO_free>>;
using OwnedCertificate = std::unique_ptr<X509, Freeing<X509_free>>;

std::time_t whole_seconds(Duration time) { return floor<std::chrono::seconds>(time).count(); }

// Empty if `write` fails.
std::string pem_of(const auto& write) {
  const OwnedBio out(BIO_new(BIO_s_mem()));
  if (!out || write(out.get()) != 1) return "";
  char* text = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(out.get(), &text));
  return {text, size};
}

OwnedCertificate certificate_in(const std::string& pem) {
  const OwnedBio in(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  OwnedCertificate read(in ? PEM_read_bio_X509(in.get(), nullptr, no_passphrase, nullptr)
                           : nullptr);
  ERR_clear_error();
  return read;
}

bool is_ip_address(const std::string& host) {
  const std::unique_ptr<ASN1_OCTET_STRING, Freeing<ASN1_OCTET_STRING_free>> address(
      a2i_IPADDRESS(host.c_str()));
  return address != nullptr;
}

bool add_hosts(X509* certificate, std::span<const std::string> hosts) {
  const std::unique_ptr<GENERAL_NAMES, Freeing<GENERAL_NAMES_free>> names(GENERAL_NAMES_new());
  for (const std::string& host : hosts) {
    GENERAL_NAME* name = a2i_GENERAL_NAME(
        nullptr, nullptr, nullptr, is_ip_address(host) ? GEN_IPADD : GEN_DNS, host.c_str(), 0);
    if (!name || sk_GENERAL_NAME_push(names.get(), name) <= 0) {
      GENERAL_NAME_free(name);
      return false;
    }
  }
  return X509_add1_ext_i2d(certificate, NID_subject_alt_name, names.get(), 0, 0) == 1;
}

bool add_extension(X509* certificate, int id, const char* value) {
  const std::unique_ptr<X509_EXTENSION, Freeing<X509_EXTENSION_free>> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, id, value));
  return extension && X509_add_ext(certificate, extension.get(), -1) == 1;
}

// The subject holds the serial number, so that a bundle has no two of one name.
bool name_certificate(X509* certificate) {
  uint64_t serial = 0;
  if (RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial) != 1) return false;
  const std::string common = "rateio-webhook-" + std::to_string(serial |= 1);
  const std::unique_ptr<X509_NAME, Freeing<X509_NAME_free>> name(X509_NAME_new());
  return name && ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial) == 1 &&
         X509_NAME_add_entry_by_txt(name.get(), "CN", MBSTRING_ASC,
                                    reinterpret_cast<const unsigned char*>(common.c_str()), -1, -1,
                                    0) == 1 &&
         X509_set_subject_name(certificate, name.get()) == 1 &&
         X509_set_issuer_name(certificate, name.get()) == 1;
}

}  // namespace

Result<KeyPair> KeyPair::issue(std::span<const std::string> hosts, Duration now) {
  const std::unique_ptr<EVP_PKEY, Freeing<EVP_PKEY_free>> key(
      EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const OwnedCertificate owned(X509_new());
  X509* made = owned.get();
  const bool is_signed =
      key && made && X509_set_version(made, X509_VERSION_3) == 1 && name_certificate(made) &&
      ASN1_TIME_set(X509_getm_notBefore(made), whole_seconds(now - kBackdating)) &&
      ASN1_TIME_set(X509_getm_notAfter(made), whole_seconds(now + kCertificateLife)) &&
      X509_set_pubkey(made, key.get()) == 1 && add_hosts(made, hosts) &&
      add_extension(made, NID_basic_constraints, "critical,CA:FALSE") &&
      add_extension(made, NID_key_usage, "critical,digitalSignature") &&
      add_extension(made, NID_ext_key_usage, "serverAuth") &&
      X509_sign(made, key.get(), EVP_sha256()) > 0;
  const auto write_key = [&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  };
  if (is_signed) {
    auto issued =
        parse(pem_of([&](BIO* out) { return PEM_write_bio_X509(out, made); }), pem_of(write_key));
    if (issued) return std::move(*issued);
  }
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return fail(Code::kInternal, "cannot issue a certificate: {}",
              reason ? reason : "no reason given");
}

std::optional<KeyPair> KeyPair::parse(std::string certificate, std::string key) {
  const auto identity = KeyPair{certificate, key}.identity();
  if (!identity) return std::nullopt;
  // A Duration ends in the year 2262.
  const auto time = [](std::time_t seconds) {
    return std::chrono::seconds(std::clamp<std::time_t>(seconds, 0, std::time_t{1} << 33));
  };
  if (!certificate.ends_with('\n')) certificate += '\n';
  return KeyPair{std::move(certificate), std::move(key), time(identity->valid_from()),
                 time(identity->valid_until())};
}

Result<net::TlsIdentity> KeyPair::identity() const {
  return net::TlsIdentity::parse({{"tls.crt", certificate}, {"tls.key", key}});
}

bool KeyPair::serves(std::span<const std::string> hosts, Duration now) const {
  const OwnedCertificate read = certificate_in(certificate);
  const auto names = [&](const std::string& host) {
    return (is_ip_address(host)
                ? X509_check_ip_asc(read.get(), host.c_str(), 0)
                : X509_check_host(read.get(), host.data(), host.size(),
                                  X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, nullptr)) == 1;
  };
  return read && valid_from <= now && now < valid_until && std::ranges::all_of(hosts, names);
}

Keyring Keyring::read(Field secret) {
  const auto text = [&](std::string_view name) {
    std::string plain;
    return absl::Base64Unescape(secret["data"][name].text(), &plain) ? plain : std::string();
  };
  Keyring ring{KeyPair::parse(text("tls.crt"), text("tls.key")),
               KeyPair::parse(text("next.crt"), text("next.key")), text("previous.crt")};
  if (!certificate_in(ring.previous)) ring.previous.clear();
  return ring;
}

Json Keyring::data() const {
  const auto entry = [](const std::string& text) {
    return text.empty() ? Json() : Json{absl::Base64Escape(text)};
  };
  const KeyPair now = current.value_or(KeyPair());
  const KeyPair then = next.value_or(KeyPair());
  return object({{"tls.crt", entry(now.certificate)},
                 {"tls.key", entry(now.key)},
                 {"next.crt", entry(then.certificate)},
                 {"next.key", entry(then.key)},
                 {"previous.crt", entry(previous)}});
}

std::string Keyring::bundle() const {
  return (current ? current->certificate : "") + (next ? next->certificate : "") + previous;
}

Result<Keyring> rotate(Keyring ring, std::span<const std::string> hosts, Duration now,
                       std::optional<Duration> trusted_for) {
  if (ring.next && !ring.next->serves(hosts, now)) ring.next.reset();
  const bool is_sound = ring.current && ring.current->serves(hosts, now);
  const Duration left = is_sound ? ring.current->valid_until - now : Duration();
  if (!ring.next) {
    if (is_sound && left > (ring.current->valid_until - ring.current->valid_from) / 3) return ring;
    ring.next = RATEIO_TRY(KeyPair::issue(hosts, now));
    trusted_for.reset();
  }
  // Close to the end, half of the time that was left must do.
  if (is_sound && (!trusted_for || *trusted_for < std::min(kTrustDelay, left))) return ring;
  if (ring.current) ring.previous = ring.current->certificate;
  ring.current = std::exchange(ring.next, std::nullopt);
  return ring;
}

}  // namespace rateio::kube
