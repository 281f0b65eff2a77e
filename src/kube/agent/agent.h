// `rateio agent`: looks after the cards of one node. docs/agent.md says what it does.
#pragma once

#include <set>

#include "kube/agent/host.h"
#include "kube/client/client.h"
#include "net/listener.h"

namespace rateio::kube::agent {

struct Options {
  // Requires is_object_name().
  std::string node;
  Host host;
  PluginOptions plugin;
  // Between readings of the cards.
  Duration interval = std::chrono::seconds(5);
  // None where a pod that outgrows its memory is only warned.
  std::optional<Duration> eviction_grace = std::chrono::minutes(1);
  std::set<uint64_t> ignored_xids;
};

// Works until `stop`, and serves /metrics, /healthz and /readyz on `listener`. It then leaves the
// cards, the daemons and the node as they are.
void run(const Options& options, Client& client, net::Listener listener,
         const std::stop_token& stop);

}  // namespace rateio::kube::agent
