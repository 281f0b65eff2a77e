// One term of leadership: it feeds a planner from watches, and carries its orders out. Nothing of
// it passes to the next. Only the mailbox's thread may use it.
#pragma once

#include <thread>

#include "kube/client/client.h"
#include "kube/scheduler/mailbox.h"
#include "kube/scheduler/planner.h"

namespace rateio::kube {

// Each has a rate limit of its own, so that a flood of events holds up no pod.
struct Clients {
  Client& placing;
  // It makes the calls that kube-scheduler would otherwise make.
  Client& binding;
  Client& reporting;
};

// The time since 1970, by a clock that never jumps.
Time cluster_time();

class Term {
 public:
  using OnAnswer = std::move_only_function<void(const std::string& error)>;

  Term(const Rules& rules, Clients clients, std::shared_ptr<Mailbox> mailbox);
  // Calls that have not been sent are dropped, and those of kube-scheduler are failed.
  ~Term();

  Planner& planner() { return planner_; }
  void bind(const std::string& uid, const std::string& node, OnAnswer on_answer);
  void decide();

 private:
  // Gives a function for other threads, which has `handle` run here unless the term has ended.
  template <typename... Args>
  auto relay(const auto& handle);

  template <typename Object>
  void follow(Query query, Object (*read)(Field), const std::function<void(Object)>& put,
              const std::function<void(const std::string&)>& remove,
              const std::function<void(const Keys&)>& keep);

  void carry_out(const Patch& patch);
  void carry_out(const Bind& bind);
  void carry_out(const Eviction& eviction);
  void carry_out(const WantInstances& want);
  void carry_out(const TenantStatus& status);
  void carry_out(const Note& note);
  void carry_out(const Answer& answer);
  void complain(std::string_view what, const std::string& message);

  Clients clients_;
  // Replies may still be posted to it once the replica has gone.
  std::shared_ptr<Mailbox> mailbox_;
  Planner planner_;
  std::stop_source end_;
  std::map<Ticket, OnAnswer> tickets_;
  uint64_t next_ticket_ = 0;
  std::set<std::string> unlisted_;
  bool is_leading_ = false;
  size_t notes_on_their_way_ = 0;
  Duration last_note_{};
  std::map<std::string, Time, std::less<>> complained_;
  Mailbox evictions_;
  std::vector<std::jthread> threads_;
};

}  // namespace rateio::kube
