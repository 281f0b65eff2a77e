#include "telemetry/trace.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace rateio::telemetry {
namespace {

using SpanId = std::array<uint8_t, 8>;

constexpr size_t kTraceparentSize = 55;
constexpr size_t kLongestTracestate = 512;
constexpr size_t kMostMembers = 32;
constexpr size_t kLongestMemberPart = 256;

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

// Only lower case is valid.
bool read_hex(std::string_view digits, std::span<uint8_t> bytes) {
  for (size_t i = 0; i < 2 * bytes.size(); ++i) {
    const char digit = digits[i];
    const bool is_letter = digit >= 'a' && digit <= 'f';
    if (!is_letter && (digit < '0' || digit > '9')) return false;
    const int value = is_letter ? digit - 'a' + 10 : digit - '0';
    bytes[i / 2] = static_cast<uint8_t>(bytes[i / 2] << 4 | value);
  }
  return true;
}

bool is_member(std::string_view key, std::string_view value) {
  const auto starts_key = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9'); };
  const auto is_in_key = [&](char c) {
    return starts_key(c) || std::string_view("_-*/@").contains(c);
  };
  const auto is_in_value = [](char c) { return c >= ' ' && c <= '~' && c != '='; };
  return !key.empty() && key.size() <= kLongestMemberPart && starts_key(key.front()) &&
         std::ranges::all_of(key, is_in_key) && !value.empty() &&
         value.size() <= kLongestMemberPart && std::ranges::all_of(value, is_in_value);
}

// SplitMix64's finaliser: one to one, and near inputs give unrelated outputs.
uint64_t mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// An id of zeros is invalid.
SpanId as_id(uint64_t bits) { return std::bit_cast<SpanId>(std::max<uint64_t>(bits, 1)); }

SpanContext as_context(uint64_t high, uint64_t low, uint64_t span) {
  return {std::bit_cast<std::array<uint8_t, 16>>(std::array{as_id(high), as_id(low)}), as_id(span)};
}

// What HTTP answers with 5xx. The conventions leave a client's own mistake out.
bool is_our_fault(Outcome outcome) {
  return outcome != Outcome::kOk && outcome != Outcome::kInvalid &&
         outcome != Outcome::kOverQuota && outcome != Outcome::kCancelled;
}

// In order, these lie end to end from the request's arrival.
struct Phases {
  std::optional<Duration> load;
  std::optional<Duration> queue;
  std::optional<Duration> compute;
};

Phases phases_of(const TraceRecord& record) {
  if (!record.has_children || !record.served_as) return {};
  const Duration latency = record.request.latency;
  const auto since_arrival = [&](std::optional<Time> time) {
    return time ? std::max(Duration::zero(), std::min(*time - record.arrived, latency)) : latency;
  };
  const Duration wait = since_arrival(record.first_run);
  const Duration load = std::min(record.load, wait);
  Phases phases;
  if (load > Duration::zero()) phases.load = load;
  const Outcome outcome = record.request.outcome;
  const bool was_turned_away = outcome == Outcome::kInvalid || outcome == Outcome::kOverQuota ||
                               outcome == Outcome::kQueueFull;
  if (record.first_run || !was_turned_away) phases.queue = wait - load;
  if (record.first_run) {
    phases.compute = std::max(since_arrival(record.last_run_end), wait) - wait;
  }
  return phases;
}

void add(Span& span, std::string_view key, Span::Value value) {
  span.attributes.emplace_back(key, value);
}

void add_count(Span& span, std::string_view key, uint64_t count) {
  add(span, key, static_cast<int64_t>(count));
}

void add_model(Span& span, const TraceRecord& record) {
  add(span, "rateio.model", record.model);
  add(span, "rateio.model.version", record.version);
  if (!record.device.empty()) add(span, "rateio.device", record.device);
}

Span server_span(const TraceRecord& record, const std::string& tracestate) {
  const FinishedRequest& request = record.request;
  Span span{.name = std::string(record.operation) + " " + record.model,
            .context = record.context,
            .parent = record.parent ? record.parent->context.span : SpanId{},
            .tracestate = tracestate,
            .is_server = true,
            .has_failed = is_our_fault(request.outcome),
            .start = record.arrived.time_since_epoch() + record.epoch,
            .took = request.latency,
            .link = record.link};
  span.attributes.reserve(16);
  add(span, "rateio.tenant", record.tenant);
  add_model(span, record);
  add(span, "rateio.outcome", to_string(request.outcome));
  if (span.has_failed) add(span, "error.type", to_string(request.outcome));
  if (record.served_as) add(span, "rateio.class", to_string(*record.served_as));
  if (!record.device.empty()) add(span, "rateio.device_seconds", to_seconds(record.device_time));
  if (record.met_slo) add(span, "rateio.slo.met", *record.met_slo);
  if (!record.met_slo.value_or(true)) add(span, "rateio.slo.cause", to_string(request.cause));
  if (!record.tokens) {
    if (request.outcome == Outcome::kOk) add_count(span, "rateio.rows", request.rows);
    return span;
  }
  add(span, "gen_ai.operation.name", record.operation);
  add(span, "gen_ai.request.model", record.model);
  add_count(span, "gen_ai.usage.input_tokens", record.tokens->input);
  add_count(span, "gen_ai.usage.cache_read.input_tokens", record.tokens->cached);
  add_count(span, "gen_ai.usage.output_tokens", record.tokens->output);
  if (request.first_token)
    add(span, "rateio.first_token_seconds", to_seconds(*request.first_token));
  return span;
}

Span batch_span(const TraceRecord& record) {
  const BatchRecord& batch = *record.batch;
  Span span{.name = "batch " + record.model,
            .context = *record.link,
            .has_failed = batch.has_failed,
            .start = batch.started.time_since_epoch() + record.epoch,
            .took = batch.took};
  span.attributes.reserve(6);
  add_model(span, record);
  add(span, "rateio.device_seconds", to_seconds(batch.device_time));
  add_count(span, "rateio.batch.requests", batch.requests);
  if (record.tokens) {
    add_count(span, "rateio.batch.tokens", batch.tokens);
  } else {
    add_count(span, "rateio.batch.rows", batch.rows);
  }
  return span;
}

}  // namespace

std::optional<TraceParent> parse_traceparent(std::string_view header) {
  header = without_spaces(header);
  if (header.size() < kTraceparentSize || header[2] != '-' || header[35] != '-' ||
      header[52] != '-') {
    return std::nullopt;
  }
  TraceParent parent;
  std::array<uint8_t, 1> version{};
  std::array<uint8_t, 1> flags{};
  if (!read_hex(header, version) || !read_hex(header.substr(3), parent.context.trace) ||
      !read_hex(header.substr(36), parent.context.span) || !read_hex(header.substr(53), flags)) {
    return std::nullopt;
  }
  // A later version may have more fields.
  const bool ends_well =
      header.size() == kTraceparentSize || (version[0] != 0 && header[kTraceparentSize] == '-');
  const SpanContext zeros;
  if (!ends_well || version[0] == 0xff || parent.context.trace == zeros.trace ||
      parent.context.span == zeros.span) {
    return std::nullopt;
  }
  parent.is_sampled = (flags[0] & 1) != 0;
  return parent;
}

std::string clean_tracestate(std::string_view header) {
  if (header.size() > kLongestTracestate) {
    const size_t comma = header.rfind(',', kLongestTracestate);
    header = header.substr(0, comma == std::string_view::npos ? 0 : comma);
  }
  std::string cleaned;
  std::vector<std::string_view> keys;
  for (const auto piece : std::views::split(header, ',')) {
    const std::string_view member = without_spaces(std::string_view(piece));
    if (member.empty()) continue;
    const size_t equals = member.find('=');
    const std::string_view key = member.substr(0, equals);
    if (equals == std::string_view::npos || !is_member(key, member.substr(equals + 1)) ||
        keys.size() == kMostMembers || std::ranges::contains(keys, key)) {
      return "";
    }
    keys.push_back(key);
    cleaned.append(cleaned.empty() ? "" : ",").append(member);
  }
  return cleaned;
}

void Sampler::configure(double part, uint32_t parents_per_second) {
  draw_ = std::bernoulli_distribution(part);
  parents_per_second_ = parents_per_second;
}

Sampler::Verdict Sampler::decide(TenantId tenant, const std::optional<TraceParent>& parent,
                                 Time now) {
  if (!parent) return {.is_traced = draw_(random_)};
  if (!parent->is_sampled) return {};
  if (parents_per_second_ > 0) {
    constexpr Duration kBurst = std::chrono::seconds(1);
    if (index_of(tenant) >= paid_until_.size()) paid_until_.resize(index_of(tenant) + 1);
    Time& paid_until = paid_until_[index_of(tenant)];
    const Time next = std::max(paid_until, now) + kBurst / parents_per_second_;
    if (next <= now + kBurst) {
      paid_until = next;
      return {.is_traced = true};
    }
  }
  // By a draw of our own, since the tenant chooses the trace's id.
  const bool is_traced = draw_(random_);
  return {.is_traced = is_traced, .is_over_limit = !is_traced};
}

SpanContext Sampler::start_span(const std::optional<TraceParent>& parent) {
  if (parent) return {parent->context.trace, as_id(random_())};
  return as_context(random_(), random_(), random_());
}

SpanContext Sampler::span_of(RunId run) const {
  const uint64_t bits = mix(index_of(run));
  return as_context(mix(bits ^ salt_[0]), mix(bits ^ salt_[1]), mix(bits ^ salt_[2]));
}

std::vector<Span> spans_of(const TraceRecord& record) {
  std::vector<Span> spans;
  spans.reserve(5);
  const std::string tracestate = record.parent ? clean_tracestate(record.tracestate) : "";
  if (record.has_own_span) spans.push_back(server_span(record, tracestate));

  Duration start = record.arrived.time_since_epoch() + record.epoch;
  auto id = std::bit_cast<uint64_t>(record.context.span);
  const auto add_child = [&](const char* name, std::optional<Duration> took) {
    id = mix(id + 1);
    if (!took) return;
    spans.push_back({.name = name,
                     .context = {record.context.trace, as_id(id)},
                     .parent = record.context.span,
                     .tracestate = tracestate,
                     .start = start,
                     .took = *took});
    start += *took;
  };
  const Phases phases = phases_of(record);
  add_child("load", phases.load);
  add_child("queue", phases.queue);
  add_child("compute", phases.compute);

  if (record.batch) spans.push_back(batch_span(record));
  return spans;
}

size_t count_spans(const TraceRecord& record) {
  const Phases phases = phases_of(record);
  const std::array present = {record.has_own_span, phases.load.has_value(),
                              phases.queue.has_value(), phases.compute.has_value(),
                              record.batch.has_value()};
  return std::ranges::count(present, true);
}

bool TraceQueue::push(TraceRecord& record) {
  const size_t tenant = index_of(record.tenant_id);
  if (tenant >= held_.size()) held_.resize(tenant + 1);
  if (held_[tenant] >= kCapacity - records_.size()) return false;
  ++held_[tenant];
  records_.push_back(std::move(record));
  return true;
}

void TraceQueue::swap_out(std::vector<TraceRecord>& spare) {
  records_.swap(spare);
  std::ranges::fill(held_, 0);
}

}  // namespace rateio::telemetry
