// One replica of the scheduler: it follows the Lease, and has a term while it leads.
#pragma once

#include "kube/scheduler/lease.h"
#include "kube/scheduler/term.h"

namespace rateio::kube {

struct ReplicaOptions {
  Rules rules;
  // The Lease of the kube-scheduler beside it, and the host name by which that holds it.
  std::string space;
  std::string lease;
  std::string identity;
};

class Replica {
 public:
  // The Lease is read with a client of its own, which no other call can hold up.
  Replica(ReplicaOptions options, Clients clients, Client& leasing);

  // From any thread. `work` runs on the replica's, with null while it has no term.
  void ask(std::move_only_function<void(Term*)> work);
  // Returns once it has none and holds no call of kube-scheduler's. It still answers.
  void resign();

 private:
  void run(const std::stop_token& stop);
  void poll_lease(Client& client, const std::stop_token& stop);
  void change_term();

  ReplicaOptions options_;
  Clients clients_;
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  Leadership leadership_;
  bool has_resigned_ = false;
  std::string term_name_;
  std::unique_ptr<Term> term_;
  std::jthread decider_;
  std::jthread poller_;
};

}  // namespace rateio::kube
