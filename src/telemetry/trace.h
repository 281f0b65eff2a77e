// Which requests are traced, and what their spans say. Nothing here reads a clock or does I/O.
#pragma once

#include <array>
#include <random>
#include <variant>

#include "telemetry/metrics.h"

namespace rateio::telemetry {

struct SpanContext {
  std::array<uint8_t, 16> trace{};
  std::array<uint8_t, 8> span{};

  bool operator==(const SpanContext&) const = default;
};

struct TraceParent {
  SpanContext context;
  bool is_sampled = false;
};

// By W3C Trace Context. Absent where it is malformed.
std::optional<TraceParent> parse_traceparent(std::string_view header);
// Its members, as many as fit in 512 characters. Empty where any of those is malformed.
std::string clean_tracestate(std::string_view header);

// Decides who is traced, and makes ids. For one thread at a time.
class Sampler {
 public:
  struct Verdict {
    bool is_traced = false;
    // Its parent is sampled, but its tenant has had its fill of those.
    bool is_over_limit = false;
  };

  explicit Sampler(std::seed_seq& seed) : random_(seed), salt_{random_(), random_(), random_()} {}

  void configure(double part, uint32_t parents_per_second);

  Verdict decide(TenantId tenant, const std::optional<TraceParent>& parent, Time now);

  // A new span in the parent's trace, or in a new one.
  SpanContext start_span(const std::optional<TraceParent>& parent);
  // Always the same for one run, and in a trace of its own.
  SpanContext span_of(RunId run) const;

 private:
  std::mt19937_64 random_;
  std::array<uint64_t, 3> salt_;
  std::bernoulli_distribution draw_{0};
  uint32_t parents_per_second_ = 0;
  // By tenant: when its sampled parents so far would have ended, had they come at the limit.
  std::vector<Time> paid_until_;
};

// A run. It says nothing of whose requests it had.
struct BatchRecord {
  Time started;
  Duration took{};
  Duration device_time{};
  // For a language model, sequences.
  uint32_t requests = 0;
  uint32_t rows = 0;
  uint64_t tokens = 0;
  bool has_failed = false;
};

// A sampled request. It holds no key, payload or error message.
struct TraceRecord {
  struct Tokens {
    uint64_t input = 0;
    uint64_t cached = 0;
    uint64_t output = 0;
  };

  TenantId tenant_id{};
  SpanContext context;
  std::optional<TraceParent> parent;
  // As it was sent.
  std::string tracestate;

  // "infer", or for a language model, GenAI's name for the operation.
  std::string_view operation = "infer";
  std::string tenant;
  std::string model;
  int64_t version = 1;
  // Empty where it had no run.
  std::string device;
  // Absent where it was refused before it could wait.
  std::optional<Class> served_as;
  FinishedRequest request;
  std::optional<bool> met_slo;
  Duration device_time{};
  std::optional<Tokens> tokens;

  Time arrived;
  // What to add to a Time to have the time since 1970.
  Duration epoch{};
  Duration load{};
  std::optional<Time> first_run;
  // Its last run, where that is known, and when that ended.
  std::optional<SpanContext> link;
  std::optional<Time> last_run_end;
  // Only one of a run's requests carries it.
  std::optional<BatchRecord> batch;

  // A request that ends in the middle of its first run is recorded twice: its own span at once,
  // and its children when the run has ended and their times are known.
  bool has_own_span = true;
  bool has_children = true;
};

// Its views are of its record.
struct Span {
  using Value = std::variant<std::string_view, int64_t, double, bool>;

  std::string name;
  SpanContext context;
  // All zeros for a root.
  std::array<uint8_t, 8> parent{};
  std::string tracestate;
  bool is_server = false;
  bool has_failed = false;
  // Since 1970.
  Duration start{};
  Duration took{};
  std::vector<std::pair<std::string_view, Value>> attributes;
  std::optional<SpanContext> link;
};

std::vector<Span> spans_of(const TraceRecord& record);
// How many those are.
size_t count_spans(const TraceRecord& record);

// Bounded, and fair when it fills: a tenant may hold no more places than are left free, so
// whatever one sends, it leaves half for the others.
class TraceQueue {
 public:
  static constexpr size_t kCapacity = 4096;

  // Leaves the record as it was where there is no room.
  bool push(TraceRecord& record);
  size_t size() const { return records_.size(); }
  // Trades all of its records for the empty `spare`, whose memory it goes on to use.
  void swap_out(std::vector<TraceRecord>& spare);

 private:
  std::vector<TraceRecord> records_;
  std::vector<uint32_t> held_;  // By tenant.
};

}  // namespace rateio::telemetry
