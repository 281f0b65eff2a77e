// What a client shows the API server, kept fresh. No error holds a token or a key.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <stop_token>

#include "base/units.h"
#include "kube/client/access.h"

namespace rateio::kube {

struct Credential {
  std::string token;
  // As PEM.
  std::string certificate;
  std::string key;

  friend bool operator==(const Credential&, const Credential&) = default;
};

struct IssuedCredential {
  Credential credential;
  // From now. With none, it lasts until it is refused.
  std::optional<Duration> lifetime;
};

// The plugin shares our standard error, and our terminal if it may. It has two minutes, or ten
// with the terminal.
Result<IssuedCredential> run_plugin(const CredentialPlugin& plugin, const std::stop_token& stop);
Result<IssuedCredential> read_plugin_output(std::string_view output, std::string_view api_version);

// Safe from any thread. One renews the credential while the others wait for it.
class Credentials {
 public:
  using Shared = std::shared_ptr<const Credential>;

  explicit Credentials(ApiUser user) : user_(std::move(user)) {}

  // Reads files again after a minute, and runs a plugin again shortly before its credential ends.
  // If that fails, the old one serves until it is refused. A plugin runs once a second at most.
  Result<Shared> get(Time time, const std::stop_token& stop);

  // After a 401. Returns whether there is now another to try.
  bool replace(const Shared& refused, Time time, const std::stop_token& stop);

 private:
  void keep(Result<IssuedCredential> issued, Time time);

  const ApiUser user_;
  std::mutex mutex_;
  std::condition_variable_any renewed_;
  bool is_renewing_ = false;
  Result<Shared> current_;
  bool is_refused_ = false;
  Time due_ = Time::min();
  // When a refusal may next bring `due_` forward.
  Time rested_ = Time::min();
};

}  // namespace rateio::kube
