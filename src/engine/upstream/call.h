#pragma once

#include "engine/upstream/mailbox.h"

namespace rateio::engine::upstream {

// One request, from its arrival to its answer: what has come back for it, and what that means.
class Call {
 public:
  // What the gateway is to be told.
  struct News {
    bool has_begun = false;
    // Its client has fallen behind, so it should be paused until CaughtUp.
    bool is_ahead = false;
    std::optional<pool::gateway::Return> ending;
  };

  Call(RequestId id, Forward forward, std::shared_ptr<const Catalog> catalog,
       const std::shared_ptr<Mailbox>& mailbox);

  const Job& job() const { return forward_.job; }
  std::string_view operation() const { return forward_.operation; }
  pool::gateway::Arrival arrival() const;

  // Forgets what came back before.
  net::Dialer::Call send(std::shared_ptr<net::Destination> to);
  News on(net::Dialer::Progress progress);

  // Of the last server that it was sent to.
  struct Visit {
    pool::gateway::ServerId server{};
    pool::gateway::SiteId site{};
    Time sent;
    std::optional<Time> first_event;
  };
  std::optional<Visit> visit;
  // How long its client has kept it paused, but for a pause that goes on.
  Duration held_back{};

  // Finds the tokens that it has used, as reported or else as guessed. Call it when no more will
  // come back.
  void read_usage();
  // The same, and returns true the first time that there are any.
  bool take_usage();
  const language::Usage& usage() const { return usage_; }

  // For kFailed: what its client is told, as an error.
  const std::optional<Error>& failure() const { return failure_; }
  // `refusal` takes the place of what came back.
  void deliver(const std::optional<Error>& refusal, Duration queue, Duration compute);

 private:
  struct Unread;

  const config::Model& model() const { return catalog_->model(job().step.model); }
  bool is_stream() const;
  std::shared_ptr<const void> receipt_for(size_t size, bool is_of_stream) const;
  News on_events(const net::Dialer::Progress& progress);
  pool::gateway::Return on_whole();
  pool::gateway::Return on_lost(net::Dialer::End end);
  pool::gateway::Return break_off(Code code, std::string_view why);
  void redact();

  RequestId id_;
  Forward forward_;
  std::shared_ptr<const Catalog> catalog_;
  std::shared_ptr<Unread> unread_;
  std::shared_ptr<net::Destination> to_;
  // Absent unless the client is to get what the upstream said.
  std::optional<net::ReplyHead> head_;
  std::string body_;
  uint64_t events_ = 0;
  std::optional<Error> failure_;
  language::Usage usage_;
  bool has_usage_ = false;
  bool has_told_usage_ = false;
};

}  // namespace rateio::engine::upstream
