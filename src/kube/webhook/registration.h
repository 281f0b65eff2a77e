// Keeps the API server able to call the webhook: the certificate in its Secret, and the caBundle in
// the webhook configurations.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "kube/webhook/admission.h"
#include "kube/webhook/keyring.h"
#include "kube/webhook/webhook.h"
#include "net/http_server.h"

namespace rateio::kube {

// Every replica has one, and none leads: each write names the version that it was based on, so of
// two that race, one is refused and reads again. Safe from any thread.
class Registration : public net::TlsKeeper {
 public:
  // `client` and `options` must outlive it. `stopgap`, which nobody trusts, is served until the
  // Secret has been read, so that an early call fails at once.
  Registration(Client& client, const WebhookOptions& options, net::TlsIdentity stopgap);

  // Whether it serves a certificate that it has seen in the caBundle, and that has not expired.
  bool is_trusted() const;
  // From the configuration's annotation rateio.dev/pod-defaults.
  std::shared_ptr<const PodDefaults> defaults() const;

  std::shared_ptr<const net::TlsIdentity> identity() override;
  void note_failed_handshake(std::string_view peer, const Failure& failure) override;

 private:
  struct Configuration {
    std::string path;
    Json json;
  };

  void run(const std::stop_token& stop);
  // Whether nothing is under way.
  Result<bool> reconcile(const std::stop_token& stop);
  Result<std::vector<Configuration>> read_configurations(const std::stop_token& stop);
  Result<Keyring> advance_keyring(std::span<const Configuration> configurations,
                                  const std::stop_token& stop);
  Result<> publish(const Configuration& configuration, const std::string& bundle,
                   const std::stop_token& stop);
  Result<> serve(const KeyPair& credential);
  std::jthread watch(const std::string& collection, const std::string& name);

  Client& client_;
  const WebhookOptions& options_;

  // Only its own thread uses these.
  std::string served_;
  std::string published_;
  Time published_at_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  bool has_changed_ = false;
  bool is_stopgap_ = true;
  std::shared_ptr<const net::TlsIdentity> identity_;
  std::shared_ptr<const PodDefaults> defaults_ = std::make_shared<PodDefaults>();
  Time quiet_until_;

  std::vector<std::jthread> threads_;
};

}  // namespace rateio::kube
