// The admission webhook: it rewrites pods into Rateio's form, and refuses those that cannot run.
#pragma once

#include <memory>
#include <string>

#include "kube/client/client.h"
#include "kube/scheduler/rules.h"
#include "net/address.h"

namespace rateio::kube {

struct WebhookOptions {
  net::Address address;
  // The namespace of the Service that leads here, and of the Secret that holds the certificate.
  std::string space;
  std::string service;
  std::string secret;
  // The name of both the mutating and the validating webhook configuration.
  std::string configuration;
  Rules rules;
};

// Every replica runs one, whether or not it leads. The process must ignore SIGPIPE.
class Webhook {
 public:
  // Listens at once, and does not wait for the API server. `client` must outlive it.
  static Result<std::unique_ptr<Webhook>> start(Client& client, WebhookOptions options);
  // Answers the calls that have arrived.
  ~Webhook();

  // Whether it knows the nodes and the tenants, and has a certificate that the API server trusts.
  // Safe from any thread.
  bool is_ready() const;

 private:
  class State;
  explicit Webhook(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace rateio::kube
