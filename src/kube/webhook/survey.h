// The webhook's own view of the nodes that have opted in, and of the tenants.
#pragma once

#include <mutex>
#include <set>
#include <thread>

#include "kube/client/client.h"
#include "kube/scheduler/vetting.h"

namespace rateio::kube {

// Safe from any thread.
class Survey {
 public:
  // `client` and `rules` must outlive it.
  Survey(Client& client, const Rules& rules);

  // Whether both have been listed.
  bool is_whole() const;

  // Calls `judge` with a vetting of what the watches have seen, one caller at a time.
  void consult(const std::function<void(Vetting&)>& judge);

  // A vetting of what the API server has now, where the watches may be a moment behind. Nothing if
  // that takes more than a second or two.
  std::optional<Vetting> read_afresh();

 private:
  template <typename T>
  struct Seen {
    std::map<std::string, T, std::less<>> objects;
    // Those that the list under way has not yet named.
    std::set<std::string> unconfirmed;
    bool is_whole = false;
  };

  template <typename T>
  std::jthread follow(Query query, Seen<T>& seen, T (*read)(Field));

  Client& client_;
  const Rules& rules_;

  mutable std::mutex mutex_;
  Seen<NodeObject> nodes_;
  Seen<TenantObject> tenants_;
  // Made when it is first needed after a change.
  std::optional<Vetting> vetting_;

  std::jthread node_watch_;
  std::jthread tenant_watch_;
};

}  // namespace rateio::kube
