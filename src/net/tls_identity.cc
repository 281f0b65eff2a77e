#include "net/tls_identity.h"

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "base/check.h"
#include "base/text.h"

namespace rateio::net {
namespace {

using Certificate = std::shared_ptr<X509>;
using Stream = std::unique_ptr<BIO, decltype(&BIO_free)>;

// For TLS 1.2, where HTTP/2 allows no others. Those of TLS 1.3 are all good.
constexpr const char* kCiphers = "ECDHE+AESGCM:ECDHE+CHACHA20";

std::string_view last_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return reason ? reason : "no reason given";
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
}

Stream make_stream() {
  Stream stream(BIO_new(BIO_s_mem()), BIO_free);
  RATEIO_CHECK(stream != nullptr);
  return stream;
}

// OpenSSL silently skips a block whose first line is not exact, as where one was pasted with an
// indent, or files with a byte-order mark or no last line break were joined.
Stream stream_of(const PemFile& file) {
  std::string text = file.text;
  replace_all(text, "\xEF\xBB\xBF", "");
  replace_all(text, "----------BEGIN", "-----\n-----BEGIN");
  Stream stream = make_stream();
  for (const auto line : std::views::split(text, '\n')) {
    const std::string clean = std::string(trim(std::string_view(line))) + '\n';
    BIO_write(stream.get(), clean.data(), static_cast<int>(clean.size()));
  }
  ERR_clear_error();
  return stream;
}

// In place of OpenSSL's own, which would ask at the terminal.
int give_no_passphrase(char* /*space*/, int /*size*/, int /*writing*/, void* /*user*/) {
  return -1;
}

Result<std::vector<Certificate>> read_certificates(const PemFile& file) {
  const Stream stream = stream_of(file);
  std::vector<Certificate> all;
  while (X509* next = PEM_read_bio_X509_AUX(stream.get(), nullptr, give_no_passphrase, nullptr)) {
    all.emplace_back(next, X509_free);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return fail(Code::kInvalid, "{}: certificate {} is damaged or cut short: {}", file.name,
                all.size() + 1, last_reason());
  }
  if (all.empty()) return fail(Code::kInvalid, "{}: holds no PEM certificate", file.name);
  return all;
}

Result<std::shared_ptr<EVP_PKEY>> read_key(const PemFile& file) {
  const Stream stream = stream_of(file);
  if (EVP_PKEY* key = PEM_read_bio_PrivateKey(stream.get(), nullptr, give_no_passphrase, nullptr)) {
    return std::shared_ptr<EVP_PKEY>(key, EVP_PKEY_free);
  }
  if (file.text.contains("ENCRYPTED")) {
    return fail(Code::kInvalid, "{}: the key is encrypted; \"openssl pkey -in FILE\" decrypts it",
                file.name);
  }
  if (file.text.contains("PRIVATE KEY")) {
    return fail(Code::kInvalid, "{}: the key is damaged or cut short", file.name);
  }
  return fail(Code::kInvalid, "{}: holds no PEM private key", file.name);
}

Result<> use_pair(SSL_CTX* context, std::span<const Certificate> chain, const PemFiles& files) {
  const std::shared_ptr<EVP_PKEY> key = RATEIO_TRY(read_key(files.key));
  const auto matches = [&](const Certificate& each) {
    return X509_check_private_key(each.get(), key.get()) == 1;
  };
  if (!matches(chain.front())) {
    return fail(Code::kInvalid, "{}: the key does not match the first certificate of {}{}",
                files.key.name, files.certificate.name,
                std::ranges::any_of(chain, matches) ? "; put the server's own first" : "");
  }
  ERR_clear_error();
  const auto add = [&](const Certificate& each) {
    return SSL_CTX_add1_chain_cert(context, each.get()) == 1;
  };
  if (SSL_CTX_use_certificate(context, chain.front().get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, key.get()) != 1 ||
      !std::ranges::all_of(chain.subspan(1), add)) {
    return fail(Code::kInvalid, "{}: cannot be used: {}", files.certificate.name, last_reason());
  }
  return {};
}

Result<> require_client_certificates(SSL_CTX* context, const PemFile& file) {
  X509_STORE* store = SSL_CTX_get_cert_store(context);
  for (const Certificate& authority : RATEIO_TRY(read_certificates(file))) {
    if (X509_STORE_add_cert(store, authority.get()) != 1 ||
        SSL_CTX_add_client_CA(context, authority.get()) != 1) {
      return fail(Code::kInvalid, "{}: cannot be used: {}", file.name, last_reason());
    }
  }
  // An intermediate authority may be trusted without its root.
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // A resumed session shows no certificate, and could outlive the one that it began with.
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context, 0);
  return {};
}

// A session's own data is the list of protocols that its listener speaks.
int choose_protocol(SSL* session, const unsigned char** chosen, unsigned char* size,
                    const unsigned char* offered, unsigned offered_size, void* /*user*/) {
  const auto* own = static_cast<const char*>(SSL_get_app_data(session));
  const int outcome = SSL_select_next_proto(
      const_cast<unsigned char**>(chosen), size, reinterpret_cast<const unsigned char*>(own),
      static_cast<unsigned>(std::string_view(own).size()), offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

Result<std::shared_ptr<SSL_CTX>> make_context() {
  std::shared_ptr<SSL_CTX> made(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* context = made.get();
  if (!context || SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) != 1 ||
      SSL_CTX_set_cipher_list(context, kCiphers) != 1) {
    return fail(Code::kUnavailable, "cannot set up TLS: {}", last_reason());
  }
  // Requests state their own lengths, so a client that just hangs up cuts none short unnoticed.
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  // An idle connection holds no buffers, and a session is kept only in its client's ticket.
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_alpn_select_cb(context, choose_protocol, nullptr);
  return made;
}

std::time_t time_of(const ASN1_TIME* time) {
  tm parts{};
  return ASN1_TIME_to_tm(time, &parts) == 1 ? timegm(&parts) : 0;
}

std::string printed_by(const auto& print) {
  const Stream stream = make_stream();
  print(stream.get());
  char* text = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(stream.get(), &text));
  return size == 0 ? std::string() : std::string(text, size);
}

std::string describe_leaf(const X509* own) {
  const auto date = [](const ASN1_TIME* time) {
    return printed_by([&](BIO* out) { ASN1_TIME_print_ex(out, time, ASN1_DTFLGS_ISO8601); });
  };
  const std::string subject = printed_by(
      [&](BIO* out) { X509_NAME_print_ex(out, X509_get_subject_name(own), 0, XN_FLAG_RFC2253); });
  const std::string serial =
      printed_by([&](BIO* out) { i2a_ASN1_INTEGER(out, X509_get0_serialNumber(own)); });
  return fmt::format("{} (serial {}), valid from {} until {}", quote(subject), serial,
                     date(X509_get0_notBefore(own)), date(X509_get0_notAfter(own)));
}

}  // namespace

Result<TlsIdentity> TlsIdentity::parse(const PemFiles& files) {
  const std::vector<Certificate> chain = RATEIO_TRY(read_certificates(files.certificate));
  TlsIdentity identity;
  identity.context_ = RATEIO_TRY(make_context());
  RATEIO_TRY(use_pair(identity.context_.get(), chain, files));
  if (files.client_authorities) {
    RATEIO_TRY(require_client_certificates(identity.context_.get(), *files.client_authorities));
  }
  const X509* own = chain.front().get();
  identity.description_ = describe_leaf(own);
  identity.valid_from_ = time_of(X509_get0_notBefore(own));
  identity.valid_until_ = time_of(X509_get0_notAfter(own));
  return identity;
}

std::shared_ptr<SSL> TlsIdentity::accept(int descriptor, bool grpc) const {
  std::shared_ptr<SSL> session(SSL_new(context_.get()), SSL_free);
  if (!session || SSL_set_fd(session.get(), descriptor) != 1) return nullptr;
  const char* protocols = grpc ? "\x02h2" : "\x08http/1.1\x08http/1.0";
  SSL_set_app_data(session.get(), const_cast<char*>(protocols));
  return session;
}

}  // namespace rateio::net
