#include "kube/scheduler/replica.h"

#include <fmt/format.h>

#include <algorithm>
#include <latch>

#include "base/log.h"
#include "base/text.h"
#include "net/url.h"

namespace rateio::kube {
namespace {

constexpr Duration kLeasePoll = std::chrono::milliseconds(500);
constexpr Duration kLeaseTimeout = std::chrono::seconds(3);

}  // namespace

Replica::Replica(ReplicaOptions options, Clients clients, Client& leasing)
    : options_(std::move(options)),
      clients_(clients),
      leadership_(options_.identity),
      decider_(std::bind_front(&Replica::run, this)),
      poller_([this, &leasing](const std::stop_token& stop) { poll_lease(leasing, stop); }) {}

void Replica::ask(std::move_only_function<void(Term*)> work) {
  mailbox_->post([this, work = std::move(work)] mutable {
    change_term();
    work(term_.get());
  });
}

void Replica::resign() {
  std::latch done(1);
  mailbox_->post([&] {
    has_resigned_ = true;
    change_term();
    done.count_down();
  });
  done.wait();
}

void Replica::run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const Duration most = term_ ? term_->planner().next_decision() - cluster_time() : kLeasePoll;
    mailbox_->open(stop, std::clamp(most, Duration(), kLeasePoll));
    change_term();
    if (term_) term_->decide();
  }
}

void Replica::change_term() {
  const std::string name = has_resigned_ ? "" : leadership_.term(cluster_time());
  if (name == term_name_) return;
  if (term_) log::info("standing by: this replica's term has ended");
  term_.reset();
  term_name_ = name;
  if (name.empty()) return;
  log::info("kube-scheduler holds the Lease; reading the cluster");
  term_ = std::make_unique<Term>(options_.rules, clients_, mailbox_);
}

void Replica::poll_lease(Client& client, const std::stop_token& stop) {
  const Call call{
      .path = fmt::format("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}",
                          net::percent_encode(options_.space), net::percent_encode(options_.lease)),
      .timeout = kLeaseTimeout,
      .retries = false};
  std::optional<int> last_status;
  for (Mailbox idle; !stop.stop_requested(); idle.open(stop, kLeasePoll)) {
    const Time asked = cluster_time();
    Reply reply = client.call(call, stop);
    if (std::exchange(last_status, reply.status) != reply.status && !stop.stop_requested()) {
      if (reply.succeeded() || reply.status == 404) {
        log::info("standing by until kube-scheduler on {} holds the Lease {}/{}",
                  printable(options_.identity), printable(options_.space),
                  printable(options_.lease));
      } else {
        log::warning("could not read the Lease: {}", printable(reply.message));
      }
    }
    if (!reply.succeeded() && reply.status != 404) continue;
    mailbox_->post(
        [this, lease = std::move(reply.body), asked] { leadership_.read(lease, asked); });
  }
}

}  // namespace rateio::kube
