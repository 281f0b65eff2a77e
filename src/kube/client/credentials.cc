#include "kube/client/credentials.h"

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "config/text_file.h"

namespace rateio::kube {
namespace {

constexpr Duration kRereadAfter = std::chrono::minutes(1);
constexpr Duration kRenewBeforeEnd = std::chrono::seconds(10);
constexpr Duration kRenewalRest = std::chrono::seconds(1);

Result<std::string> read_rotating(const Rotating& source) {
  if (source.file.empty()) return source.text;
  Result<std::string> text = config::read_text_file(source.file);
  if (text && trim(*text).empty()) {
    text = fail(Code::kInvalid, "{}: is empty", printable(source.file.string()));
  }
  return text || source.text.empty() ? text : source.text;
}

Result<IssuedCredential> read_from_files(const ApiUser& user) {
  return IssuedCredential{{RATEIO_TRY(read_rotating(user.token)),
                           RATEIO_TRY(read_rotating(user.certificate)),
                           RATEIO_TRY(read_rotating(user.key))}};
}

Result<IssuedCredential> vet_credential(IssuedCredential issued) {
  auto& [token, certificate, key] = issued.credential;
  token = std::string(trim(token));
  if (!std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    return fail(Code::kInvalid, "the token has a space, a line break or a letter outside ASCII");
  }
  if (certificate.empty() && key.empty()) return issued;
  if (!certificate.contains("-----BEGIN CERTIFICATE-----")) {
    return fail(Code::kInvalid, "the client certificate is not in PEM form");
  }
  if (!key.contains("PRIVATE KEY-----") || key.contains("ENCRYPTED")) {
    return fail(Code::kInvalid, "the client key is not a private key in PEM form, unencrypted");
  }
  return issued;
}

}  // namespace

Result<Credentials::Shared> Credentials::get(Time time, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!renewed_.wait(lock, stop, [&] { return !is_renewing_; })) {
    return fail(Code::kCancelled, "it was cancelled");
  }
  if (time < due_) return current_;
  is_renewing_ = true;
  lock.unlock();
  const Time begun = now();
  Result<IssuedCredential> issued =
      (user_.plugin ? run_plugin(*user_.plugin, stop) : read_from_files(user_))
          .and_then(vet_credential);
  lock.lock();
  is_renewing_ = false;
  renewed_.notify_all();
  // That is no answer for the other threads.
  if (!issued && issued.error().code == Code::kCancelled) return std::unexpected(issued.error());
  keep(std::move(issued), time + (now() - begun));
  return current_;
}

void Credentials::keep(Result<IssuedCredential> issued, Time time) {
  rested_ = user_.plugin ? time + kRenewalRest : Time::min();
  if (!issued) {
    due_ = time + kRenewalRest;
    if (!current_ || !*current_ || is_refused_) current_ = std::unexpected(issued.error());
    return;
  }
  if (!user_.plugin) {
    due_ = time + kRereadAfter;
  } else if (issued->lifetime) {
    due_ = time + std::clamp(*issued->lifetime - kRenewBeforeEnd, kRenewalRest, kLongestDuration);
  } else {
    due_ = kNever;
  }
  current_ = std::make_shared<const Credential>(std::move(issued->credential));
  is_refused_ = false;
}

bool Credentials::replace(const Shared& refused, Time time, const std::stop_token& stop) {
  {
    const std::scoped_lock lock(mutex_);
    if (current_ == refused) {
      is_refused_ = true;
      due_ = std::min(due_, rested_);
    }
  }
  const Result<Shared> next = get(time, stop);
  return next && **next != *refused;
}

}  // namespace rateio::kube
