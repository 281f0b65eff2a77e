#include "engine/upstream/forwarder.h"

#include <pthread.h>

#include "base/clock.h"
#include "engine/outcomes.h"
#include "engine/upstream/books.h"
#include "engine/upstream/call.h"
#include "engine/upstream/sites.h"

namespace rateio::engine {
namespace {

namespace gateway = pool::gateway;
using upstream::Books;
using Readings = std::vector<telemetry::UpstreamMetrics::Server>;

constexpr Duration kLongestHeldBack = std::chrono::seconds(10);
constexpr Duration kHousekeeping = std::chrono::milliseconds(50);
// A prompt's token takes about this part of the time that an answer's does.
constexpr double kPromptTokenWorth = 1.0 / 16;

// In the order of gateway::Return.
constexpr auto kSetbacks =
    std::to_array<const char*>({"", "broken", "turned_away", "unread", "unreachable"});

}  // namespace

struct Forwarder::State {
  Engine& engine;
  // These four are set under the engine's lock, before `is_used`.
  std::shared_ptr<const Catalog> catalog;
  std::shared_ptr<upstream::Mailbox> mailbox;
  std::jthread thread;
  // It outlives the thread, since observers keep the names of its sites.
  std::unique_ptr<Loop> loop;
  std::atomic<bool> is_used;
  std::atomic<uint64_t> next_request;
  std::atomic<std::shared_ptr<const std::vector<usage::Tariff>>> tariffs;
  std::atomic<std::shared_ptr<const Readings>> readings;
};

// Each turn reads the network, has the gateway decide under the engine's lock, and then acts.
class Forwarder::Loop {
 public:
  explicit Loop(State& state)
      : state_(state),
        engine_(state.engine),
        dialer_(state.mailbox->alarm()),
        gateway_(Books::quotas_of(engine_)),
        sites_(gateway_, dialer_, state.mailbox),
        metrics_(engine_.metrics()) {}

  void run(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "upstreams");
    while (!stop.stop_requested()) {
      for (auto& progress : dialer_.poll(std::min(next_tick_, gateway_.next_wake()))) {
        if (!sites_.on(progress)) on(std::move(progress));
      }
      std::vector<upstream::Letter> letters = state_.mailbox->take();
      for (upstream::Letter& letter : letters) prepare(letter);
      const Time time = now();
      if (!letters.empty() || !news_.empty() || time >= gateway_.next_wake()) decide(letters);
      if (time < next_tick_) continue;
      next_tick_ = time + kHousekeeping;
      drop_slow_readers(time);
      if (!catalog_) continue;
      sites_.tick();
      const auto readings = std::make_shared<const Readings>(sites_.readings());
      metrics_.update(*readings);
      state_.readings = readings;
    }
    // As when the engine stops, nobody waits for what is left.
    state_.mailbox->take();
    calls_.clear();
  }

 private:
  struct Answered {
    upstream::Call call;
    std::optional<Error> refusal;
    Duration queue{};
    Duration compute{};
  };

  void on(net::Dialer::Progress progress) {
    const RequestId id{progress.call};
    const auto found = calls_.find(id);
    if (found == calls_.end()) {
      if (progress.end != net::Dialer::End::kNotYet) end_lingering(id);
      return;
    }
    upstream::Call& call = found->second;
    const net::Dialer::End end = progress.end;
    if (end == net::Dialer::End::kUnreachable) {
      sites_.note_unreachable(call.visit->server, progress.why);
    } else if (progress.head || !progress.body.empty()) {
      sites_.note_heard(call.visit->server);
    }
    const upstream::Call::News news = call.on(std::move(progress));
    if (news.ending) {
      dialer_.cancel(index_of(id));
      const bool is_lost = end > net::Dialer::End::kWhole;
      if (is_lost || news.ending == gateway::Return::kTurnedAway) {
        metrics_.count_setback(sites_.name(call.visit->site), kSetbacks.at(index_of(*news.ending)));
      }
      // Not under the lock, since it reads the whole answer.
      call.read_usage();
    } else if (news.is_ahead) {
      dialer_.set_paused(index_of(id), true);
      paused_.try_emplace(id, now());
    }
    if (news.has_begun || news.ending) news_.emplace_back(id, news);
  }

  void resume(RequestId id) {
    dialer_.set_paused(index_of(id), false);
    const auto pause = paused_.extract(id);
    const auto call = calls_.find(id);
    if (pause && call != calls_.end()) call->second.held_back += now() - pause.mapped();
  }

  // A paused stream keeps a place on its server, which other tenants may be waiting for.
  void drop_slow_readers(Time time) {
    std::erase_if(paused_, [&](const auto& pause) {
      const auto call = calls_.find(pause.first);
      if (call == calls_.end()) return true;
      const Duration in_all = call->second.held_back + (time - pause.second);
      if (in_all < kLongestHeldBack) return false;
      call->second.held_back = in_all;
      state_.mailbox->post(upstream::Abandoned{pause.first});
      return true;
    });
  }

  void end_lingering(RequestId id) {
    if (lingering_.erase(id) > 0) news_.push_back({id, {.ending = gateway::Return::kFailed}});
  }

  // What needs no lock.
  void prepare(upstream::Letter& letter) {
    if (auto* fresh = std::get_if<upstream::Reconfigured>(&letter)) {
      catalog_ = fresh->catalog;
      sites_.follow(catalog_);
    } else if (auto* resolved = std::get_if<upstream::Resolved>(&letter)) {
      sites_.on(std::move(*resolved));
    } else if (const auto* reader = std::get_if<upstream::CaughtUp>(&letter)) {
      resume(reader->request);
    } else if (auto* one = std::get_if<upstream::Submitted>(&letter)) {
      calls_.try_emplace(one->request, one->request, std::move(one->forward), catalog_,
                         state_.mailbox);
    } else if (std::holds_alternative<pool::Draining>(letter)) {
      gateway_.drain();
    }
  }

  void decide(std::span<const upstream::Letter> letters) {
    {
      const Books books(engine_);
      now_ = now();
      if (sites_.take_news()) follow_sites(books);
      // A stream that takes the place of another is not to count beside it.
      std::ranges::stable_partition(news_,
                                    [](const auto& own) { return own.second.ending.has_value(); });
      for (const auto& [id, news] : news_) tell(id, news, books);
      news_.clear();
      for (const upstream::Letter& letter : letters) {
        if (const auto* one = std::get_if<upstream::Submitted>(&letter)) {
          gateway_.arrive(calls_.at(one->request).arrival(), now_);
        } else if (const auto* gone = std::get_if<upstream::Abandoned>(&letter)) {
          gateway_.cancel(gone->request, now_);
        }
      }
      for (const gateway::Action& action : gateway_.decide(now_)) {
        std::visit([&](const auto& own) { carry_out(own, books); }, action);
      }
    }
    // The servers come first, since they may be idle.
    for (const RequestId id : hang_ups_) dialer_.cancel(index_of(id));
    for (const RequestId id : sends_) {
      const auto found = calls_.find(id);
      if (found == calls_.end()) {
        end_lingering(id);
        state_.mailbox->ring();
        continue;
      }
      upstream::Call& call = found->second;
      dialer_.send(index_of(id), call.send(sites_.destination(call.visit->server)));
    }
    for (Answered& one : answered_) one.call.deliver(one.refusal, one.queue, one.compute);
    hang_ups_.clear();
    sends_.clear();
    answered_.clear();
  }

  // A quota of device time is a part of all that the tenant may use.
  void follow_sites(const Books& books) {
    state_.tariffs = std::make_shared<const std::vector<usage::Tariff>>(sites_.tariffs());
    const config::Config& config = catalog_->config();
    for (uint32_t id = 0; id < config.tenants.size(); ++id) {
      if (!config.tenants[id].quota.device_time) continue;
      const bool has_local =
          std::ranges::any_of(catalog_->versions(TenantId{id}, ""),
                              [&](ModelId model) { return !catalog_->model(model).upstream; });
      books.quota(TenantId{id})
          .set_upstreams(sites_.count_servers(config.tenants[id]), has_local, now_);
    }
  }

  void tell(RequestId id, const upstream::Call::News& news, const Books& books) {
    const auto found = calls_.find(id);
    if (found == calls_.end()) {
      gateway_.finish(id, *news.ending, std::nullopt, now_);
      return;
    }
    upstream::Call& call = found->second;
    if (news.has_begun) {
      call.visit->first_event = now_;
      gateway_.begin(id, now_);
    }
    if (!news.ending) return;
    // Before the tenant's next request is let go.
    count_tokens(call, books);
    const language::Usage& usage = call.usage();
    gateway_.finish(id, *news.ending,
                    static_cast<double>(usage.completion_tokens) +
                        static_cast<double>(usage.prompt_tokens) * kPromptTokenWorth,
                    now_);
  }

  void count_tokens(upstream::Call& call, const Books& books) {
    const Job& job = call.job();
    if (job.is_shadow || !call.take_usage()) return;
    const language::Usage& usage = call.usage();
    books.quota(job.tenant).count_tokens(usage.prompt_tokens + usage.completion_tokens, now_);
    books.count(job,
                {usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens,
                 call.visit->first_event.transform([&](Time at) { return at - job.arrived; })});
    books.count(UpstreamCharge{
        job.tenant, job.step.model, sites_.device_name(call.visit->site), {}, usage});
  }

  void carry_out(const gateway::Send& send, const Books& /*books*/) {
    calls_.at(send.request).visit = {send.server, sites_.site_of(send.server), now_};
    sends_.push_back(send.request);
  }

  void carry_out(const gateway::Bill& bill, const Books& books) {
    const config::Model& model = catalog_->model(bill.model);
    metrics_.charge({bill.model, bill.tenant, model.name, model.version,
                     catalog_->tenant(bill.tenant).name, sites_.name(bill.site)},
                    bill.time);
    books.count(UpstreamCharge{bill.tenant, bill.model, sites_.device_name(bill.site), bill.time});
  }

  void carry_out(const gateway::Linger& linger, const Books& /*books*/) {
    lingering_.insert(linger.request);
  }

  void carry_out(const gateway::HangUp& hang_up, const Books& /*books*/) {
    lingering_.erase(hang_up.request);
    hang_ups_.push_back(hang_up.request);
  }

  static void carry_out(const pool::Waited& waited, const Books& books) { books.count(waited); }

  void carry_out(const pool::Answer& answer, const Books& books) {
    Answered& done = answered_.emplace_back(std::move(calls_.extract(answer.request).mapped()));
    upstream::Call& call = done.call;
    const Job& job = call.job();
    if (answer.outcome == pool::Outcome::kUnavailable) {
      done.refusal = {Code::kUnavailable,
                      describe(catalog_->model(job.step.model)) +
                          " cannot be served: no upstream server is ready for it; retry later",
                      std::chrono::seconds(1)};
    } else if (answer.outcome == pool::Outcome::kCancelled && call.held_back >= kLongestHeldBack) {
      done.refusal = {Code::kCancelled, "this stream was read too slowly: it waited the limit of " +
                                            to_string(kLongestHeldBack) + " for its client"};
    } else if (answer.outcome != pool::Outcome::kDone && answer.outcome != pool::Outcome::kFailed) {
      done.refusal = explain(answer, job, *catalog_, {});
    }
    if (call.visit) {
      done.queue = call.visit->sent - job.arrived;
      done.compute = now_ - call.visit->sent;
      count_tokens(call, books);
    }
    if (!job.is_inquiry) count_ending(answer, done, books);
  }

  void count_ending(const pool::Answer& answer, const Answered& done, const Books& books) {
    const upstream::Call& call = done.call;
    const Job& job = call.job();
    const config::Model& model = catalog_->model(job.step.model);
    if (const auto quota = quota_of(answer); quota && !job.is_shadow) {
      engine_.metrics().count_over_quota(job.tenant, *quota);
    }
    const std::optional<Error>& error = done.refusal ? done.refusal : call.failure();
    Ending ending{.tenant = job.tenant,
                  .model = job.step.model,
                  .arrived = job.arrived,
                  .request = {.latency = now_ - job.arrived,
                              .has_slo = answer.served_as == model.highest_class,
                              .cause = cause_of(answer),
                              .queue = done.queue,
                              .compute = done.compute,
                              .rows = job.step.rows,
                              // Each counts as a run of its own, apart from the pool's.
                              .run = RunId{~index_of(answer.request)},
                              .run_rows = job.step.rows},
                  .error = error ? &*error : nullptr,
                  .job = &job,
                  .served_as = answer.served_as,
                  .device_time = answer.device_time,
                  .usage = call.usage(),
                  .traceparent = job.traceparent,
                  .tracestate = job.tracestate,
                  .operation = call.operation()};
    if (error) {
      ending.request.outcome =
          answer.outcome == pool::Outcome::kShed ? telemetry::Outcome::kShed : outcome_of(*error);
    }
    if (const auto& visit = call.visit) {
      ending.first_run = visit->sent;
      ending.upstream = sites_.device_name(visit->site);
      if (visit->first_event) ending.request.first_token = *visit->first_event - job.arrived;
    }
    ending.met_slo = ending.request.met(model.slo);
    books.count(ending);
  }

  State& state_;
  Engine& engine_;
  std::shared_ptr<const Catalog> catalog_;
  net::Dialer dialer_;
  gateway::Gateway gateway_;
  upstream::Sites sites_;
  telemetry::UpstreamMetrics metrics_;
  std::unordered_map<RequestId, upstream::Call> calls_;
  // Answered, and still in a server.
  std::set<RequestId> lingering_;
  // The streams that wait for their clients, and since when.
  std::unordered_map<RequestId, Time> paused_;
  Time now_;
  Time next_tick_;

  // For the next decision, and from the last.
  std::vector<std::pair<RequestId, upstream::Call::News>> news_;
  std::vector<RequestId> sends_;
  std::vector<RequestId> hang_ups_;
  std::vector<Answered> answered_;
};

Forwarder::Forwarder(Engine& engine) : state_(std::make_unique<State>(engine)) {}

Forwarder::~Forwarder() { stop(); }

void Forwarder::follow(const std::shared_ptr<const Catalog>& catalog) {
  if (std::exchange(state_->catalog, catalog) == catalog) return;
  bool has_upstream = false;
  for (uint32_t id = 0; id < catalog->config().models.size(); ++id) {
    if (!catalog->model(ModelId{id}).upstream) continue;
    has_upstream = true;
    // Only the upstream knows its tensors, and nothing is to wait for a load.
    catalog->publish(ModelId{id}, {});
  }
  if (!has_upstream) return;
  if (!state_->mailbox) {
    state_->mailbox = std::make_shared<upstream::Mailbox>();
    state_->loop = std::make_unique<Loop>(*state_);
    state_->thread = std::jthread(std::bind_front(&Loop::run, state_->loop.get()));
  }
  state_->mailbox->post(upstream::Reconfigured{catalog});
  state_->is_used = true;
}

bool Forwarder::is_used() const { return state_->is_used; }

RequestId Forwarder::submit(Forward forward) {
  const Job& job = forward.job;
  if (!job.is_inquiry && !job.is_shadow) state_->engine.metrics().begin(job.step.model, job.tenant);
  const RequestId id{state_->next_request++};
  state_->mailbox->post(upstream::Submitted{id, std::move(forward)});
  return id;
}

void Forwarder::cancel(RequestId request) { state_->mailbox->post(upstream::Abandoned{request}); }

std::vector<usage::Tariff> Forwarder::tariffs() const {
  const auto tariffs = state_->tariffs.load();
  return tariffs ? *tariffs : std::vector<usage::Tariff>();
}

Readings Forwarder::servers() const {
  const auto readings = state_->readings.load();
  return readings ? *readings : Readings();
}

void Forwarder::drain() {
  if (is_used()) state_->mailbox->post(pool::Draining{});
}

void Forwarder::stop() {
  if (!state_->thread.joinable()) return;
  state_->thread.request_stop();
  state_->mailbox->ring();
  state_->thread.join();
}

}  // namespace rateio::engine
