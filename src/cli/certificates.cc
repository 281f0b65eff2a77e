#include "cli/certificates.h"

#include <fmt/format.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "config/text_file.h"
#include "usage/audit.h"

namespace rateio::cli {
namespace {

using namespace std::chrono_literals;

// The files are read rather than watched, since no notification covers a swapped link, a bind mount
// and a network file system alike.
constexpr Duration kLookEvery = 1s;
// A change counts once the files have stayed the same for this long.
constexpr Duration kSettling = 250ms;
constexpr Duration kComplaintPause = 1min;

Result<net::PemFile> read_pem(std::string_view key, const std::filesystem::path& path) {
  std::string name = fmt::format("tls.{} {}", key, printable(path.string()));
  if (std::error_code error; std::filesystem::is_other(path, error)) {
    return fail(Code::kInvalid, "{}: is not a regular file, so it could not be read again", name);
  }
  Result<std::string> text = config::read_text_file(path);
  if (text) return net::PemFile{std::move(name), std::move(*text)};
  const std::string& why = text.error().message;
  return fail(Code::kInvalid, "tls.{} {}{}", key, why,
              why.ends_with("text file") ? "; convert DER or PKCS #12 to PEM" : "");
}

Result<net::PemFiles> read_all(const config::Tls& files) {
  net::PemFiles read;
  read.certificate = RATEIO_TRY(read_pem("certificate", files.certificate));
  read.key = RATEIO_TRY(read_pem("key", files.key));
  if (!files.client_ca.empty()) {
    read.client_authorities = RATEIO_TRY(read_pem("client_ca", files.client_ca));
  }
  return read;
}

Sha256 digest_of(const Result<net::PemFiles>& read) {
  if (!read) return sha256(read.error().message);
  return sha256(read->certificate.text + '\0' + read->key.text + '\0' +
                read->client_authorities.value_or(net::PemFile{}).text);
}

Result<Certificates::Loaded> parse(const config::Tls& files, const Result<net::PemFiles>& read) {
  if (!read) return std::unexpected(read.error());
  auto identity =
      std::make_shared<const net::TlsIdentity>(RATEIO_TRY(net::TlsIdentity::parse(*read)));
  return Certificates::Loaded{files, digest_of(read), std::move(identity)};
}

bool has_expired(const net::TlsIdentity& identity) {
  return std::time(nullptr) > identity.valid_until();
}

// False if it was stopped.
bool pause_for(Duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace

Result<Certificates::Loaded> Certificates::load(const config::Tls& files) {
  return parse(files, read_all(files));
}

void Certificates::warn_if_out_of_date(const net::TlsIdentity& identity) {
  const bool is_early = std::time(nullptr) < identity.valid_from();
  if (!is_early && !has_expired(identity)) return;
  log::warning("the TLS certificate {}, so clients will refuse it: {}",
               is_early ? "is not valid yet" : "has expired", identity.description());
}

Certificates::Certificates(Loaded first, usage::AuditLog& audit, prometheus::Registry& registry)
    : audit_(audit),
      expiry_(prometheus::BuildGauge()
                  .Name("rateio_tls_certificate_expiry_timestamp_seconds")
                  .Help("When the certificate that new connections get expires, in Unix time")
                  .Register(registry)
                  .Add({}, static_cast<double>(first.identity->valid_until()))),
      identity_(first.identity),
      current_(std::move(first)),
      judged_(current_.digest),
      has_expired_(has_expired(*current_.identity)),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Certificates::replace(Loaded fresh) {
  const std::scoped_lock lock(mutex_);
  install(std::move(fresh));
}

void Certificates::install(Loaded fresh) {
  judged_ = fresh.digest;
  current_.files = fresh.files;
  // A new identity would also end every session's ticket.
  if (fresh.digest == current_.digest) return;
  current_ = std::move(fresh);
  const net::TlsIdentity& identity = *current_.identity;
  expiry_.Set(static_cast<double>(identity.valid_until()));
  identity_ = current_.identity;
  has_expired_ = has_expired(identity);
  log::info("reloaded the TLS files; the certificate is {}", identity.description());
  warn_if_out_of_date(identity);
  audit_.record({.actor = "server", .action = "tls.reload", .details = {identity.description()}});
}

void Certificates::watch(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "certificates");
  std::optional<Sha256> settling;
  while (pause_for(settling ? kSettling : kLookEvery, stop)) {
    std::unique_lock lock(mutex_);
    const config::Tls files = current_.files;
    const Sha256 judged = judged_;
    lock.unlock();
    const Result<net::PemFiles> read = read_all(files);
    const Sha256 digest = digest_of(read);
    lock.lock();
    // A reload that came meanwhile may have read them later.
    const bool is_news = digest != judged && judged == judged_ && files == current_.files;
    const bool has_settled = is_news && settling == digest;
    settling = is_news && !has_settled ? std::optional(digest) : std::nullopt;
    if (has_settled) follow(files, read, digest);
    if (has_expired(*current_.identity) && !std::exchange(has_expired_, true)) {
      warn_if_out_of_date(*current_.identity);
    }
  }
}

void Certificates::follow(const config::Tls& files, const Result<net::PemFiles>& read,
                          const Sha256& digest) {
  Result<Loaded> fresh = parse(files, read);
  if (fresh) {
    install(std::move(*fresh));
    return;
  }
  judged_ = digest;
  const std::string& why = fresh.error().message;
  log::error("the changed TLS files are refused, and the old ones stay: {}", why);
  audit_.record({.actor = "server", .action = "tls.reload", .succeeded = false, .details = {why}});
}

void Certificates::note_failed_handshake(std::string_view peer, const Failure& failure) {
  if (failure.lacks_certificate || failure.has_bad_certificate) {
    audit_.note_failed_login("tls", peer, failure.has_bad_certificate);
  }
  const Time time = now();
  Time due = next_complaint_;
  if (time < due || !next_complaint_.compare_exchange_strong(due, time + kComplaintPause)) return;
  log::warning("TLS with {} failed: {}; at most one such failure a minute is logged", peer,
               failure.reason);
}

}  // namespace rateio::cli
