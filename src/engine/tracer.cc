#include "engine/tracer.h"

#include <deque>

#include "base/clock.h"
#include "engine/engine.h"
#include "telemetry/trace_sender.h"

namespace rateio::engine {
namespace {

using telemetry::TraceRecord;

// A run's requests end right after it, unless a language model's are cut short between runs.
constexpr size_t kRunsKept = 64;
// Requests that have ended before their first run. Past this many, the oldest gets no children.
constexpr size_t kMostAwaiting = 256;

telemetry::Sampler make_sampler() {
  std::random_device source;
  std::seed_seq seed{source(), source(), source(), source(), source(), source()};
  return telemetry::Sampler(seed);
}

std::string_view operation_of(const language::Ask& ask) {
  if (ask.task == language::Ask::Task::kEmbed) return "embeddings";
  return ask.prompts.front().kind == language::Prompt::Kind::kChat ? "chat" : "text_completion";
}

}  // namespace

// The engine's lock guards all of it.
struct Tracer::State final : Observer {
  struct Run {
    std::optional<RunId> id;
    telemetry::BatchRecord batch;
    bool is_sent = false;
  };

  explicit State(Engine& engine) : devices(engine.devices()), sender(engine.metrics().registry()) {}

  void on_catalog(const std::shared_ptr<const Catalog>& fresh) override {
    catalog = fresh;
    const auto& settings = catalog->config().tracing;
    is_on = settings != nullptr;
    sender.configure(settings);
    if (is_on) {
      sampler.configure(settings->sample, settings->parents_per_second);
    } else {
      awaiting.clear();
    }
  }

  void on_run(const RunEnding& ending) override {
    if (!is_on) return;
    const RunId id = ending.run.run;
    Run& run = runs[index_of(id) % kRunsKept];
    run = {.id = id,
           .batch = {.started = ending.started,
                     .took = ending.took,
                     .device_time = ending.device_time,
                     .requests = static_cast<uint32_t>(ending.run.steps.size()),
                     .has_failed = ending.has_failed}};
    if (ending.run.departures) {
      for (const auto& member : ending.run.steps) run.batch.tokens += member.tokens;
    }
    for (auto record = awaiting.begin(); record != awaiting.end();) {
      if (record->request.run != id) {
        ++record;
        continue;
      }
      record->first_run = ending.started;
      send_with(run, std::move(*record));
      record = awaiting.erase(record);
    }
  }

  void on_ending(const Ending& ending) override {
    if (!is_on || (ending.job != nullptr && ending.job->is_shadow)) return;
    const auto parent = telemetry::parse_traceparent(ending.traceparent);
    const auto verdict =
        sampler.decide(ending.tenant, parent, ending.arrived + ending.request.latency);
    if (verdict.is_over_limit) {
      sender.count_ignored_parent(ending.tenant, catalog->tenant(ending.tenant).name);
    }
    if (!verdict.is_traced) return;

    TraceRecord record = describe(ending, parent);
    Run& run = runs[index_of(ending.request.run) % kRunsKept];
    if (ending.device && !ending.first_run) {
      await_run(std::move(record));
    } else if (ending.device && run.id == ending.request.run) {
      send_with(run, std::move(record));
    } else {
      sender.offer(std::move(record));
    }
  }

  TraceRecord describe(const Ending& ending, const std::optional<telemetry::TraceParent>& parent) {
    const config::Model& model = catalog->model(ending.model);
    TraceRecord record{
        .tenant_id = ending.tenant,
        .context = sampler.start_span(parent),
        .parent = parent,
        .tracestate = std::string(ending.tracestate),
        .tenant = catalog->tenant(ending.tenant).name,
        .model = model.name,
        .version = model.version,
        .device =
            ending.device ? devices[index_of(*ending.device)].name : std::string(ending.upstream),
        .request = ending.request,
        .met_slo = ending.met_slo,
        .device_time = ending.device_time,
        .arrived = ending.arrived,
        .epoch = std::chrono::system_clock::now().time_since_epoch() - now().time_since_epoch(),
        .load = ending.load,
        .first_run = ending.first_run};
    if (ending.job == nullptr) return record;
    if (!ending.upstream.empty()) record.last_run_end = ending.arrived + ending.request.latency;
    record.served_as = ending.served_as;
    if (ending.job->ask || !ending.operation.empty()) {
      record.operation = ending.job->ask ? operation_of(*ending.job->ask) : ending.operation;
      record.tokens = {ending.usage.prompt_tokens, ending.usage.cached_tokens,
                       ending.usage.completion_tokens};
    }
    return record;
  }

  void send_with(Run& run, TraceRecord record) {
    record.link = sampler.span_of(*run.id);
    record.last_run_end = run.batch.started + run.batch.took;
    run.batch.rows = record.request.run_rows;
    if (!run.is_sent) record.batch = run.batch;
    if (sender.offer(std::move(record))) run.is_sent = true;
  }

  // When the run began is known only once it ends, which may be much later.
  void await_run(TraceRecord record) {
    record.link = sampler.span_of(record.request.run);
    TraceRecord children = record;
    children.has_own_span = false;
    record.has_children = false;
    if (!sender.offer(std::move(record))) return;
    if (awaiting.size() == kMostAwaiting) awaiting.pop_front();
    awaiting.push_back(std::move(children));
  }

  const std::vector<device::Device>& devices;
  telemetry::TraceSender sender;
  telemetry::Sampler sampler = make_sampler();
  std::shared_ptr<const Catalog> catalog;
  bool is_on = false;
  std::array<Run, kRunsKept> runs;
  std::deque<TraceRecord> awaiting;
};

Tracer::Tracer(Engine& engine) : state_(std::make_unique<State>(engine)) {
  engine.observe(*state_);
}

Tracer::~Tracer() = default;

}  // namespace rateio::engine
