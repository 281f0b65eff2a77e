// The only file that sees OpenTelemetry's SDK. Spans go straight to its exporter: its tracer cannot
// be given a span's id, and its batch processor counts no drops and knows no tenants.
#include "telemetry/trace_sender.h"

#include <opentelemetry/exporters/otlp/otlp_http_exporter_factory.h>
#include <opentelemetry/exporters/otlp/otlp_http_exporter_options.h>
#include <opentelemetry/exporters/otlp/otlp_recordable.h>
#include <opentelemetry/sdk/common/global_log_handler.h>
#include <opentelemetry/sdk/instrumentationscope/instrumentation_scope.h>
#include <opentelemetry/sdk/resource/resource.h>
#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "base/clock.h"
#include "base/log.h"
#include "base/version.h"
#include "net/download.h"
#include "net/url.h"
#include "telemetry/families.h"

namespace rateio::telemetry {
namespace {

namespace otel = opentelemetry;
namespace otlp = otel::exporter::otlp;
namespace sdk_log = otel::sdk::common::internal_log;
using Settings = std::shared_ptr<const config::Tracing>;

// A post has at most this many records, and waits this long for them.
constexpr size_t kRecordsPerPost = 256;
constexpr Duration kLinger = std::chrono::milliseconds(200);
constexpr Duration kPostTimeout = std::chrono::seconds(5);
constexpr std::string_view kNoAnswer = "it did not answer in time";
// After a failure. It doubles with each further one.
constexpr Duration kFirstPause = std::chrono::milliseconds(250);
constexpr Duration kLongestPause = std::chrono::seconds(8);
constexpr Duration kFlushLimit = std::chrono::seconds(2);
constexpr Duration kBetweenWarnings = std::chrono::minutes(1);

// Keeps the SDK's first error, which it would otherwise print for every post.
class Complaints final : public sdk_log::LogHandler {
 public:
  static Complaints& installed() {
    static Complaints* const kOnly = [] {
      auto* made = new Complaints;
      sdk_log::GlobalLogHandler::SetLogHandler(otel::nostd::shared_ptr<sdk_log::LogHandler>(made));
      sdk_log::GlobalLogHandler::SetLogLevel(sdk_log::LogLevel::Error);
      return made;
    }();
    return *kOnly;
  }

  void Handle(sdk_log::LogLevel /*level*/, const char* /*file*/, int /*line*/, const char* message,
              const otel::sdk::common::AttributeMap& /*attributes*/) noexcept override {
    const std::scoped_lock lock(mutex_);
    if (first_.empty() && message != nullptr) first_ = shorten(message);
  }

  std::string take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(first_, {});
  }

 private:
  static std::string shorten(std::string_view message) {
    // The whole reply follows its status, and may echo our credentials.
    constexpr std::string_view kStatus = "Status:";
    if (const size_t at = message.find(kStatus); at != std::string_view::npos) {
      return "it answered with status " + std::string(message.substr(at + kStatus.size(), 3));
    }
    // Its closing summary comes first only where nothing else went wrong.
    if (message.contains("ERROR: Export")) return std::string(kNoAnswer);
    for (const std::string_view preamble : {"] ", "Session state: ", "failed."}) {
      const size_t at = message.find(preamble);
      if (at != std::string_view::npos && at + preamble.size() < message.size()) {
        message.remove_prefix(at + preamble.size());
      }
    }
    return std::string(message.substr(0, 200));
  }

  std::mutex mutex_;
  std::string first_;
};

otel::nostd::string_view as_otel(std::string_view text) { return {text.data(), text.size()}; }

otel::trace::SpanContext as_otel(const SpanContext& context) {
  return {otel::trace::TraceId(context.trace), otel::trace::SpanId(context.span),
          otel::trace::TraceFlags(otel::trace::TraceFlags::kIsSampled), false};
}

otel::common::AttributeValue as_attribute(const Span::Value& value) {
  if (const auto* text = std::get_if<std::string_view>(&value)) return as_otel(*text);
  if (const auto* count = std::get_if<int64_t>(&value)) return *count;
  if (const auto* number = std::get_if<double>(&value)) return *number;
  return std::get<bool>(value);
}

class Exporter {
 public:
  explicit Exporter(Settings settings)
      : settings_(std::move(settings)), resource_(describe_server(*settings_)) {
    otlp::OtlpHttpExporterOptions options;
    options.url = settings_->url;
    options.content_type = otlp::HttpRequestContentType::kBinary;
    options.timeout = kPostTimeout;
    options.retry_policy_max_attempts = 0;
    // The environment's may be meant for another collector.
    options.http_headers.clear();
    for (const auto& [name, value] : settings_->headers) {
      // The SDK decodes it.
      options.http_headers.emplace(name, net::percent_encode(value));
    }
    if (const char* bundle = net::certificate_bundle();
        bundle && options.ssl_ca_cert_path.empty()) {
      options.ssl_ca_cert_path = bundle;
    }
    exporter_ = otlp::OtlpHttpExporterFactory::Create(options);
  }

  const Settings& settings() const { return settings_; }

  Result<> post(std::span<const TraceRecord> records) {
    std::vector<std::unique_ptr<otel::sdk::trace::Recordable>> spans;
    for (const TraceRecord& record : records) {
      for (const Span& span : spans_of(record)) spans.push_back(convert(span));
    }
    complaints_.take();
    const auto result = exporter_->Export({spans.data(), spans.size()});
    // Only its log says why a post failed.
    const std::string complaint = complaints_.take();
    if (result == otel::sdk::common::ExportResult::kSuccess && complaint.empty()) return {};
    return fail(Code::kUnavailable, "{}", complaint.empty() ? kNoAnswer : complaint);
  }

 private:
  // This adds what OTEL_RESOURCE_ATTRIBUTES says.
  static otel::sdk::resource::Resource describe_server(const config::Tracing& settings) {
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    return otel::sdk::resource::Resource::Create({{"service.name", as_otel(settings.service)},
                                                  {"service.version", as_otel(version())},
                                                  {"host.name", as_otel(host.data())},
                                                  {"process.pid", int64_t{getpid()}}});
  }

  std::unique_ptr<otel::sdk::trace::Recordable> convert(const Span& span) const {
    auto made = std::make_unique<otlp::OtlpRecordable>();
    made->SetResource(resource_);
    made->SetInstrumentationScope(*scope_);
    const otel::trace::SpanContext context = as_otel(span.context);
    made->SetIdentity(context, otel::trace::SpanId(span.parent));
    made->SetTraceFlags(context.trace_flags());
    // The SDK's own TraceState would check it again, with a regular expression for each member.
    if (!span.tracestate.empty()) made->span().set_trace_state(span.tracestate);
    made->SetName(span.name);
    made->SetSpanKind(span.is_server ? otel::trace::SpanKind::kServer
                                     : otel::trace::SpanKind::kInternal);
    made->SetStartTime(otel::common::SystemTimestamp(span.start));
    made->SetDuration(span.took);
    if (span.has_failed) made->SetStatus(otel::trace::StatusCode::kError, "");
    for (const auto& [key, value] : span.attributes) {
      made->SetAttribute(as_otel(key), as_attribute(value));
    }
    if (span.link) made->AddLink(as_otel(*span.link), otel::common::NoopKeyValueIterable());
    return made;
  }

  // First, so that the SDK prints nothing while the rest is made.
  Complaints& complaints_ = Complaints::installed();
  Settings settings_;
  otel::sdk::resource::Resource resource_;
  otel::nostd::unique_ptr<otel::sdk::instrumentationscope::InstrumentationScope> scope_ =
      otel::sdk::instrumentationscope::InstrumentationScope::Create("rateio", as_otel(version()));
  std::unique_ptr<otel::sdk::trace::SpanExporter> exporter_;
};

double spans_in(std::span<const TraceRecord> records) {
  size_t count = 0;
  for (const TraceRecord& record : records) count += count_spans(record);
  return static_cast<double>(count);
}

}  // namespace

struct TraceSender::State {
  FamilyMaker make;
  Counter& exported =
      make.counter("rateio_spans_exported_total", "Spans that the collector took").Add({});
  Family<Counter>& dropped = make.counter("rateio_spans_dropped_total", "Spans lost, by reason");
  Counter& no_room = dropped.Add({{"reason", "queue_full"}});
  Counter& not_taken = dropped.Add({{"reason", "export_failed"}});
  Family<Counter>& ignored =
      make.counter("rateio_trace_parents_ignored_total",
                   "Requests with a sampled parent that were not traced, for parents_per_second");

  // Requests take it, so it is held only for moments. Guards what follows, up to `reporting`.
  std::mutex mutex;
  std::condition_variable changed;
  Settings settings;
  TraceQueue queue;
  std::vector<Counter*> ignored_by_tenant;
  bool is_stopping = false;
  bool has_stopped = false;

  // Held while the thread counts or logs, which it must not do once it is abandoned.
  std::mutex reporting;
  bool is_abandoned = false;

  // The thread's own.
  std::optional<Exporter> exporter;
  Duration pause{};
  std::optional<Time> warned_at;
  bool owes_good_news = false;

  void work() {
    pthread_setname_np(pthread_self(), "traces");
    for (std::vector<TraceRecord> taken; take(taken); taken.clear()) {
      if (!send(taken)) break;
    }
    exporter.reset();
    const std::scoped_lock lock(mutex);
    has_stopped = true;
    changed.notify_all();
  }

  // False once there will be no more.
  bool take(std::vector<TraceRecord>& taken) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return is_stopping || queue.size() > 0; });
    changed.wait_for(lock, kLinger, [&] { return is_stopping || queue.size() >= kRecordsPerPost; });
    queue.swap_out(taken);
    return !taken.empty();
  }

  // False where it is no use to go on. What a post loses is not sent again, since the collector may
  // have kept it, or may never accept it.
  bool send(std::span<const TraceRecord> records) {
    while (!records.empty()) {
      const bool is_last_chance = prepare();
      const auto part = records.first(std::min(records.size(), kRecordsPerPost));
      records = records.subspan(part.size());
      const Result<> posted = exporter->post(part);
      if (!report(posted, spans_in(part)) || (is_last_chance && !posted)) return false;
      pause = posted ? Duration::zero() : std::clamp(2 * pause, kFirstPause, kLongestPause);
    }
    return true;
  }

  // Sits out the pause and follows the config. Says whether the server is stopping.
  bool prepare() {
    std::unique_lock lock(mutex);
    const auto is_stale = [&] { return !exporter || exporter->settings() != settings; };
    if (pause > Duration::zero()) {
      changed.wait_for(lock, pause, [&] { return is_stopping || is_stale(); });
    }
    const Settings fresh = is_stale() ? settings : nullptr;
    const bool was_stopping = is_stopping;
    lock.unlock();
    if (fresh) {
      exporter.emplace(fresh);
      pause = {};
      warned_at.reset();
    }
    return was_stopping;
  }

  bool report(const Result<>& posted, double spans) {
    const std::scoped_lock lock(reporting);
    if (is_abandoned) return false;
    const std::string& url = exporter->settings()->url;
    if (posted && std::exchange(owes_good_news, false)) log::info("traces now reach {}", url);
    if (!posted && (!warned_at || now() - *warned_at >= kBetweenWarnings)) {
      warned_at = now();
      owes_good_news = true;
      log::warning("traces are being dropped, since they cannot be sent to {}: {}", url,
                   posted.error().message);
    }
    (posted ? exported : not_taken).Increment(spans);
    return true;
  }
};

TraceSender::TraceSender(prometheus::Registry& registry)
    : state_(std::make_shared<State>(FamilyMaker{registry})) {}

TraceSender::~TraceSender() {
  if (!thread_.joinable()) return;
  std::unique_lock lock(state_->mutex);
  state_->is_stopping = true;
  state_->changed.notify_all();
  const bool has_stopped =
      state_->changed.wait_for(lock, kFlushLimit, [&] { return state_->has_stopped; });
  lock.unlock();
  if (has_stopped) {
    thread_.join();
    return;
  }
  // The SDK cannot call off a post, and its threads would trip over destroyed statics.
  const std::scoped_lock reporting(state_->reporting);
  state_->is_abandoned = true;
  thread_.detach();
  on_exit(
      [](int status, void* /*unused*/) {
        std::fflush(nullptr);
        _exit(status);
      },
      nullptr);
  log::warning("the last traces are dropped, since the collector did not take them within {}",
               rateio::to_string(kFlushLimit));
}

void TraceSender::configure(Settings settings) {
  const std::scoped_lock lock(state_->mutex);
  if (!settings || (state_->settings && *state_->settings == *settings)) return;
  state_->settings = std::move(settings);
  state_->changed.notify_all();
  if (!thread_.joinable()) thread_ = std::thread([state = state_] { state->work(); });
}

bool TraceSender::offer(TraceRecord record) {
  std::unique_lock lock(state_->mutex);
  const bool has_room = state_->queue.push(record);
  const size_t size = state_->queue.size();
  lock.unlock();
  if (!has_room) state_->no_room.Increment(static_cast<double>(count_spans(record)));
  if (size == 1 || size == kRecordsPerPost) state_->changed.notify_all();
  return has_room;
}

void TraceSender::count_ignored_parent(TenantId tenant, const std::string& name) {
  const std::scoped_lock lock(state_->mutex);
  std::vector<Counter*>& counters = state_->ignored_by_tenant;
  if (index_of(tenant) >= counters.size()) counters.resize(index_of(tenant) + 1);
  Counter*& counter = counters[index_of(tenant)];
  if (counter == nullptr) counter = &state_->ignored.Add({{"tenant", name}});
  counter->Increment();
}

}  // namespace rateio::telemetry
