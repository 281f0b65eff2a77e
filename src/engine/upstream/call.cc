#include "engine/upstream/call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "config/names.h"
#include "engine/receipt.h"
#include "engine/settings.h"
#include "engine/upstream/sites.h"
#include "net/dialer/peers.h"
#include "telemetry/trace.h"
#include "wire/json.h"

namespace rateio::engine::upstream {
namespace {

using pool::gateway::Return;
using End = net::Dialer::End;

// Of a stream, beyond what the kernel holds.
constexpr uint64_t kMostUnread = uint64_t{256} * 1024;
constexpr size_t kLongestFailure = size_t{64} * 1024;

// For an upstream that reports no usage. A long body is mostly an image or a sound.
constexpr uint64_t kBytesInAToken = 4;
constexpr uint64_t kMostGuessedTokens = 32'768;
// What a server reports is believed up to this.
constexpr uint64_t kMostTokens = uint64_t{1} << 32;

Code code_of(int status) {
  switch (status) {
    case 404:
      return Code::kNotFound;
    case 413:
      return Code::kTooLarge;
    case 429:
      return Code::kOverQuota;
    case 501:
      return Code::kUnsupported;
    case 503:
      return Code::kOverloaded;
    case 504:
      return Code::kTimeout;
    default:
      return status < 500 ? Code::kInvalid : Code::kInternal;
  }
}

// vLLM finds some faults of a request only once its stream has begun, and puts the status there.
int status_in(std::string_view event) {
  const wire::Json json = wire::parse_json(event).value_or(wire::Json());
  const wire::Json* error = json.find("error");
  const wire::Json* code = error != nullptr ? error->find("code") : nullptr;
  for (const int status : {400, 404, 413, 422}) {
    if (code != nullptr && *code == wire::Json{int64_t{status}}) return status;
  }
  return 500;
}

void add_trace_context(const Job& job, net::ClientHeaders& headers) {
  const auto parent = telemetry::parse_traceparent(job.traceparent);
  if (!parent) return;
  headers.emplace_back("traceparent",
                       fmt::format("00-{:02x}-{:02x}-0{:d}", fmt::join(parent->context.trace, ""),
                                   fmt::join(parent->context.span, ""), parent->is_sampled));
  if (std::string state = telemetry::clean_tracestate(job.tracestate); !state.empty()) {
    headers.emplace_back("tracestate", std::move(state));
  }
}

}  // namespace

// Receipts share it, on the threads of connections.
struct Call::Unread {
  RequestId request{};
  std::weak_ptr<Mailbox> mailbox;
  std::atomic<uint64_t> of_stream;
};

Call::Call(RequestId id, Forward forward, std::shared_ptr<const Catalog> catalog,
           const std::shared_ptr<Mailbox>& mailbox)
    : id_(id),
      forward_(std::move(forward)),
      catalog_(std::move(catalog)),
      unread_(std::make_shared<Unread>(id, mailbox)) {
  for (auto& header : credentials(*model().upstream, catalog_->tenant(job().tenant).name)) {
    forward_.headers.push_back(std::move(header));
  }
  add_trace_context(job(), forward_.headers);
}

pool::gateway::Arrival Call::arrival() const {
  const Job& own = job();
  return {.request = id_,
          .tenant = own.tenant,
          .model = own.step.model,
          .at = own.arrived,
          .expiry = own.timeout ? own.arrived + *own.timeout : kNever,
          .asked_class = own.asked_class,
          .priority = rank_of_priority(own.priority),
          .bytes = own.step.bytes,
          .size = std::max(1.0, forward_.size),
          .uses_tokens = !operation().empty(),
          .is_free = own.is_shadow || own.is_inquiry,
          .is_inquiry = own.is_inquiry,
          // Servers stop writing text for a client that has gone, but most finish a batch.
          .can_be_stopped = forward_.generates ||
                            model().upstream->protocol == config::Upstream::Protocol::kRateio};
}

net::Dialer::Call Call::send(std::shared_ptr<net::Destination> to) {
  head_.reset();
  body_.clear();
  failure_.reset();
  to_ = to;
  const config::Upstream& upstream = *model().upstream;
  return {std::move(to),
          forward_.path,
          forward_.headers,
          forward_.body,
          upstream.connect_timeout,
          upstream.idle_timeout};
}

bool Call::is_stream() const {
  if (!head_ || head_->status != 200) return false;
  return forward_.asks_for_events ? !head_->content_type.contains("json")
                                  : head_->content_type.starts_with("text/event-stream");
}

std::shared_ptr<const void> Call::receipt_for(size_t size, bool is_of_stream) const {
  auto of_tenant = std::make_shared<Receipt>(catalog_->unread_bytes(job().tenant), size);
  if (!is_of_stream) return of_tenant;
  unread_->of_stream += size;
  return {unread_.get(), [unread = unread_, size, of_tenant](const void* /*same*/) {
            const uint64_t before = unread->of_stream.fetch_sub(size);
            const std::shared_ptr<Mailbox> mailbox = unread->mailbox.lock();
            if (mailbox && before > kMostUnread && before - size <= kMostUnread) {
              mailbox->post(CaughtUp{unread->request});
            }
          }};
}

Call::News Call::on(net::Dialer::Progress progress) {
  if (progress.head) head_ = std::move(progress.head);
  if (is_stream()) return on_events(progress);
  if (head_) {
    const bool is_answer = head_->status / 100 == 2;
    const Bytes limit = model().upstream->max_reply;
    const uint64_t size =
        std::max<uint64_t>(head_->length.value_or(0), body_.size() + progress.body.size());
    if (is_answer && size > limit.count) {
      return {.ending = break_off(Code::kInternal, fmt::format("sent more than the limit of {} "
                                                               "(upstream.max_reply)",
                                                               to_string(limit)))};
    }
    if (body_.empty()) {
      body_ = std::move(progress.body);
      if (is_answer) body_.reserve(size);
    } else {
      body_ += progress.body;
    }
    if (!is_answer && body_.size() > kLongestFailure) {
      body_.resize(kLongestFailure);
      progress.end = End::kWhole;
    }
  }
  if (progress.end == End::kNotYet) return {};
  return {.ending = progress.end == End::kWhole ? on_whole() : on_lost(progress.end)};
}

Call::News Call::on_events(const net::Dialer::Progress& progress) {
  News news;
  if (!progress.body.empty()) {
    Result<Relay::Passed> passed =
        forward_.relay->pass(progress.body, receipt_for(progress.body.size(), true));
    if (!passed) {
      return {.ending = break_off(Code::kInternal, "is at fault: " + passed.error().message)};
    }
    news.has_begun = events_ == 0 && passed->events > 0;
    events_ += passed->events;
    if (passed->failure) {
      head_ = {.status = status_in(*passed->failure), .content_type = "application/json"};
      body_ = *std::move(passed->failure);
      news.ending = on_whole();
    } else if (passed->is_done) {
      news.ending = Return::kAnswered;
    }
    news.is_ahead = unread_->of_stream > kMostUnread;
  }
  if (!news.ending && progress.end != End::kNotYet) {
    // Not every server says "[DONE]", but none answers with nothing.
    const End end = progress.end == End::kWhole && events_ == 0 ? End::kBroken : progress.end;
    news.ending = end == End::kWhole ? Return::kAnswered : on_lost(end);
  }
  return news;
}

Return Call::on_whole() {
  const int status = head_->status;
  if (status / 100 == 2) return Return::kAnswered;
  // Neither is the client's to mend, and a refusal of a key may quote it.
  if (status == 401 || status == 403) {
    return break_off(Code::kInternal, "refuses this server's key (upstream.key)");
  }
  if (status < 400 || status > 599) {
    return break_off(
        Code::kInternal,
        fmt::format("answered with the status {}, and no redirect is followed", status));
  }
  redact();
  const int64_t wait =
      std::min<int64_t>(config::parse_digits(head_->retry_after).value_or(0), 86'400);
  failure_ = {code_of(status), "", std::chrono::seconds(wait)};
  // From a Rateio, 429 is a verdict on the tenant, which another replica must not overrule. And a
  // 503 that invites no retry may be of a worker that this very request has crashed.
  const bool is_turned_away = model().upstream->protocol == config::Upstream::Protocol::kRateio
                                  ? status == 503 && wait > 0
                                  : status == 503 || status == 429;
  return is_turned_away ? Return::kTurnedAway : Return::kFailed;
}

Return Call::on_lost(End end) {
  if (end == End::kSilent) {
    return break_off(Code::kTimeout, fmt::format("was silent for {} (upstream.idle_timeout)",
                                                 to_string(model().upstream->idle_timeout)));
  }
  if (end == End::kBroken) {
    return break_off(Code::kInternal, "broke off before it had answered; send the request again");
  }
  break_off(Code::kUnavailable, "does not take requests; retry later");
  return end == End::kUnread ? Return::kUnread : Return::kUnreachable;
}

Return Call::break_off(Code code, std::string_view why) {
  head_.reset();
  body_.clear();
  failure_ = fail(code, "the upstream server of {} {}", describe(model()), why).error();
  return Return::kFailed;
}

void Call::redact() {
  const config::Upstream& upstream = *model().upstream;
  // A short key, or a host with a name such as "vllm", would be found in ordinary words.
  std::vector<std::string> secrets;
  if (upstream.key.size() >= 8) secrets.push_back(upstream.key);
  for (const net::Peer& peer : to_->peers) {
    secrets.push_back(to_string(net::Address{net::ip_of(peer), peer.url.address.port}));
  }
  for (const config::Site& site : upstream.sites) {
    secrets.push_back(to_string(site.address));
    if (site.address.host.contains('.')) secrets.push_back(site.address.host);
  }
  for (const net::Peer& peer : to_->peers) secrets.push_back(net::ip_of(peer));
  constexpr std::string_view kMask = "[upstream]";
  for (const std::string& secret : secrets) {
    for (size_t at = body_.find(secret); at != std::string::npos;
         at = body_.find(secret, at + kMask.size())) {
      body_.replace(at, secret.size(), kMask);
    }
  }
}

void Call::read_usage() {
  const bool is_answered = head_ && !failure_ && !is_stream();
  // A prompt counts too where its client has given up on a server that had it.
  const bool was_served = events_ > 0 || (to_ && !failure_);
  if (operation().empty() || !was_served || std::exchange(has_usage_, true)) return;
  usage_ = forward_.relay->usage(is_answered ? std::string_view(body_) : "")
               .value_or(language::Usage{
                   .prompt_tokens =
                       std::min(job().step.bytes.count / kBytesInAToken, kMostGuessedTokens),
                   .completion_tokens = events_});
  for (uint64_t* count :
       {&usage_.prompt_tokens, &usage_.cached_tokens, &usage_.completion_tokens}) {
    *count = std::min(*count, kMostTokens);
  }
}

bool Call::take_usage() {
  read_usage();
  return has_usage_ && !std::exchange(has_told_usage_, true);
}

void Call::deliver(const std::optional<Error>& refusal, Duration queue, Duration compute) {
  if (refusal || !head_) {
    forward_.relay->finish(std::unexpected(refusal ? *refusal : *failure_));
    return;
  }
  std::shared_ptr<const void> receipt = receipt_for(body_.size(), false);
  forward_.relay->finish(Forwarded{*std::move(head_), Buffer::adopt(std::move(body_)), failure_,
                                   queue, compute, std::move(receipt)});
}

}  // namespace rateio::engine::upstream
