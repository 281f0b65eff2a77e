#include "kube/scheduler/term.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "kube/objects/names.h"
#include "kube/scheduler/evictor.h"
#include "kube/scheduler/queries.h"

namespace rateio::kube {
namespace {

constexpr size_t kMostNotesOnTheirWay = 2000;
constexpr Duration kQuietAfterComplaint = std::chrono::seconds(10);

Duration wall_time() { return std::chrono::system_clock::now().time_since_epoch(); }

}  // namespace

Time cluster_time() {
  static const Duration kOffset = wall_time() - now().time_since_epoch();
  return now() + kOffset;
}

template <typename... Args>
auto Term::relay(const auto& handle) {
  return [mailbox = mailbox_, end = end_.get_token(), handle](Args... args) {
    mailbox->post([end, handle, ... args = std::move(args)] mutable {
      if (!end.stop_requested()) handle(std::move(args)...);
    });
  };
}

// Objects are read on the watch's thread.
template <typename Object>
void Term::follow(Query query, Object (*read)(Field), const std::function<void(Object)>& put,
                  const std::function<void(const std::string&)>& remove,
                  const std::function<void(const Keys&)>& keep) {
  const auto key_of = [](Field item) {
    return item["metadata"][std::is_same_v<Object, PodObject> ? "uid" : "name"].string();
  };
  const std::string name = query.path + "?" + query.fields;
  unlisted_.insert(name);
  const auto on_whole = relay<Keys>([this, keep, name](const Keys& keys) {
    keep(keys);
    if (unlisted_.erase(name) > 0 && unlisted_.empty()) planner_.synced(cluster_time());
  });
  const auto listed = std::make_shared<std::optional<Keys>>();
  Watcher watcher{.list_begun = [=] { listed->emplace(); },
                  .list_whole = [=] { on_whole(*std::exchange(*listed, std::nullopt)); },
                  .put =
                      [=, on_put = relay<Object>(put)](const Json& item) {
                        if (*listed) (*listed)->insert(key_of(item));
                        on_put(read(item));
                      },
                  .removed = [=, on_removed = relay<std::string>(remove)](
                                 const Json& item) { on_removed(key_of(item)); }};
  threads_.push_back(clients_.placing.watch(std::move(query), std::move(watcher)));
}

Term::Term(const Rules& rules, Clients clients, std::shared_ptr<Mailbox> mailbox)
    : clients_(clients), mailbox_(std::move(mailbox)), planner_(rules) {
  follow<NodeObject>(nodes_query(), read_node, std::bind_front(&Planner::put_node, &planner_),
                     std::bind_front(&Planner::remove_node, &planner_),
                     std::bind_front(&Planner::keep_nodes, &planner_));
  follow<TenantObject>(tenants_query(), read_tenant,
                       std::bind_front(&Planner::put_tenant, &planner_),
                       std::bind_front(&Planner::remove_tenant, &planner_),
                       std::bind_front(&Planner::keep_tenants, &planner_));
  follow<PodObject>(
      pods_query(), read_pod,
      [this](PodObject pod) { planner_.put_pod(std::move(pod), cluster_time()); },
      [this](const std::string& uid) { planner_.remove_pod(uid, cluster_time()); },
      [this](const Keys& uids) { planner_.keep_pods(uids, cluster_time()); });
  Finishers* finishers = &planner_.finishers();
  follow<PodObject>(finishers_query(), read_pod, std::bind_front(&Finishers::put, finishers),
                    std::bind_front(&Finishers::remove, finishers),
                    std::bind_front(&Finishers::keep, finishers));
  threads_.emplace_back([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) evictions_.open(stop, std::chrono::minutes(1));
  });
}

Term::~Term() {
  end_.request_stop();
  for (std::jthread& thread : threads_) thread.request_stop();
  for (auto& [ticket, on_answer] : tickets_) on_answer("this replica of Rateio no longer leads");
}

void Term::bind(const std::string& uid, const std::string& node, OnAnswer on_answer) {
  const Ticket ticket{next_ticket_++};
  tickets_[ticket] = std::move(on_answer);
  planner_.bind(uid, node, ticket, cluster_time());
}

void Term::decide() {
  for (const Order& order : planner_.decide(cluster_time())) {
    std::visit([this](const auto& each) { carry_out(each); }, order);
  }
  if (planner_.is_ready() && !std::exchange(is_leading_, true)) {
    const Mirror& mirror = planner_.mirror();
    log::info("leading, with {} nodes, {} tenants and {} pods", mirror.nodes().size(),
              mirror.tenants().size(), mirror.pods().size());
  }
}

void Term::complain(std::string_view what, const std::string& message) {
  Time& last = complained_[std::string(what)];
  if (cluster_time() - last < kQuietAfterComplaint) return;
  last = cluster_time();
  log::warning("could not {}: {}", what, printable(message));
}

void Term::carry_out(const Patch& patch) {
  const auto done = relay<Reply>([this, pod = patch.pod](const Reply& reply) {
    const Outcome outcome = outcome_of(reply, pod);
    if (!reply.succeeded() && outcome.kind != Outcome::Kind::kGone)
      complain("patch a pod", reply.message);
    planner_.patched(pod.uid, outcome,
                     reply.succeeded() ? std::optional(read_pod(reply.body)) : std::nullopt,
                     cluster_time());
  });
  clients_.placing.send(call_for(patch, to_timestamp(wall_time(), true)), done, end_.get_token());
}

void Term::carry_out(const Bind& bind) {
  const auto done = relay<Reply>([this, pod = bind.pod](const Reply& reply) {
    planner_.bound(pod.uid, outcome_of(reply, pod), cluster_time());
  });
  clients_.binding.send(call_for(bind), done, end_.get_token());
}

void Term::carry_out(const Eviction& eviction) {
  const auto done =
      relay<std::vector<Outcome>>([this, eviction](const std::vector<Outcome>& outcomes) {
        for (const auto& [victim, outcome] : std::views::zip(eviction.victims, outcomes)) {
          planner_.evicted(victim.pod.uid, outcome, cluster_time());
          if (outcome.kind != Outcome::Kind::kDone) continue;
          log::info("evicted pod {}, which {}", printable(victim.pod.text()), victim.message);
          carry_out(Note{victim.pod, true, victim.reason, victim.message});
        }
      });
  evictions_.post(
      [this, eviction, done] { done(evict(clients_.placing, eviction, end_.get_token())); });
}

void Term::carry_out(const WantInstances& want) {
  const auto done = relay<Reply>([this, node = want.node](const Reply& reply) {
    if (!reply.succeeded()) complain("ask for MIG instances", reply.message);
    planner_.wrote_instances(node, reply.succeeded(), cluster_time());
  });
  clients_.placing.send(call_for(want), done, end_.get_token());
}

void Term::carry_out(const TenantStatus& status) {
  const auto done = relay<Reply>([this, tenant = status.tenant](const Reply& reply) {
    if (!reply.succeeded() && reply.status != 404)
      complain("write a tenant's status", reply.message);
    planner_.wrote_status(tenant, reply.succeeded(), cluster_time());
  });
  clients_.reporting.send(call_for(status), done, end_.get_token());
}

void Term::carry_out(const Note& note) {
  if (notes_on_their_way_ == kMostNotesOnTheirWay) {
    complain("write an event", fmt::format("{} are on their way already", kMostNotesOnTheirWay));
    return;
  }
  ++notes_on_their_way_;
  const auto done = relay<Reply>([this](const Reply& reply) {
    --notes_on_their_way_;
    if (!reply.succeeded()) complain("write an event", reply.message);
  });
  // The time is also what makes its name unique.
  last_note_ = std::max(last_note_ + Duration(1), wall_time());
  clients_.reporting.send(call_for(note, last_note_), done, end_.get_token());
}

void Term::carry_out(const Answer& answer) {
  if (auto waiting = tickets_.extract(answer.ticket)) waiting.mapped()(answer.error);
}

}  // namespace rateio::kube
