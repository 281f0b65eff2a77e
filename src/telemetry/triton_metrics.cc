#include "telemetry/triton_metrics.h"

#include <fmt/format.h>
#include <prometheus/metric_family.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>

namespace rateio::telemetry {
namespace {

using Collected = std::span<const prometheus::MetricFamily>;
// By their labels, as written.
using Samples = std::map<std::string, double>;

// Names of models and cards have nothing that needs an escape.
void add_family(std::string& text, std::string_view name, std::string_view type,
                std::string_view help, const Samples& samples) {
  if (samples.empty()) return;
  text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  for (const auto& [labels, value] : samples) {
    const int decimals = value == static_cast<double>(static_cast<uint64_t>(value)) ? 0 : 6;
    text += fmt::format("{}{} {:.{}f}\n", name, labels, value, decimals);
  }
}

std::span<const prometheus::ClientMetric> series_named(Collected own, std::string_view name) {
  const auto family = std::ranges::find(own, name, &prometheus::MetricFamily::name);
  return family == own.end() ? std::span<const prometheus::ClientMetric>() : family->metric;
}

std::string label_value(const prometheus::ClientMetric& series, std::string_view name) {
  const auto label = std::ranges::find(series.label, name, &prometheus::ClientMetric::Label::name);
  return label == series.label.end() ? "" : label->value;
}

std::pair<std::string, std::string> version_of(const prometheus::ClientMetric& series) {
  return {label_value(series, "model"), label_value(series, "version")};
}

std::string version_labels(const std::pair<std::string, std::string>& model,
                           std::string_view reason = {}) {
  return fmt::format(R"({{model="{}",{}version="{}"}})", model.first,
                     reason.empty() ? "" : fmt::format(R"(reason="{}",)", reason), model.second);
}

void add_requests(std::string& text, const TritonMetrics::Models& models) {
  using Totals = const TritonMetrics::Totals&;
  static constexpr std::chrono::microseconds kUnit(1);
  const auto add = [&](const char* name, const char* help, uint64_t (*figure)(Totals)) {
    Samples samples;
    for (const auto& [model, totals] : models)
      samples[version_labels(model)] = static_cast<double>(figure(totals));
    add_family(text, fmt::format("nv_inference_{}", name),
               std::string_view(name).starts_with("pending") ? "gauge" : "counter", help, samples);
  };
  add("request_success", "Requests that were answered",
      [](Totals own) { return own.success.count; });
  add("count", "Their rows", [](Totals own) { return own.rows; });
  add("exec_count", "Their runs", [](Totals own) { return own.runs; });
  add("request_duration_us", "Their time from arrival to answer",
      [](Totals own) -> uint64_t { return own.success.time / kUnit; });
  add("queue_duration_us", "The time that they waited",
      [](Totals own) -> uint64_t { return own.queue / kUnit; });
  add("compute_infer_duration_us", "The time that they ran",
      [](Totals own) -> uint64_t { return own.compute / kUnit; });
  for (const char* name : {"compute_input_duration_us", "compute_output_duration_us"})
    add(name, "Always 0: it is part of the run", [](Totals) { return uint64_t{0}; });
  add("pending_request_count", "Requests that wait for their first run",
      [](Totals own) { return own.waiting; });
}

void add_failures(std::string& text, const TritonMetrics::Models& models, Collected own) {
  static const std::map<std::string, const char*> kReasons{
      {"shed", "REJECTED"},    {"queue_full", "REJECTED"}, {"over_quota", "REJECTED"},
      {"timeout", "REJECTED"}, {"cancelled", "CANCELED"},  {"failed", "BACKEND"},
      {"invalid", "OTHER"},    {"unavailable", "OTHER"}};
  Samples samples;
  for (const auto& [model, totals] : models) {
    for (const char* reason : {"REJECTED", "CANCELED", "BACKEND", "OTHER"})
      samples[version_labels(model, reason)] = 0;
  }
  for (const auto& series : series_named(own, "rateio_requests_total")) {
    const auto reason = kReasons.find(label_value(series, "outcome"));
    if (reason == kReasons.end() || !models.contains(version_of(series))) continue;
    samples[version_labels(version_of(series), reason->second)] += series.counter.value;
  }
  add_family(text, "nv_inference_request_failure", "counter", "Requests that failed", samples);
}

void add_loads(std::string& text, const TritonMetrics::Models& models, Collected own) {
  const auto sum = [&](std::string_view name) {
    Samples samples;
    for (const auto& series : series_named(own, name)) {
      if (models.contains(version_of(series)) && label_value(series, "part").empty())
        samples[version_labels(version_of(series))] += series.counter.value;
    }
    return samples;
  };
  Samples seconds = sum("rateio_model_load_seconds_total");
  Samples loads = sum("rateio_model_loads_total");
  for (auto& [labels, value] : seconds) value /= std::max(1.0, loads[labels]);
  add_family(text, "nv_model_load_duration_secs", "gauge", "The mean time of its loads", seconds);
}

void add_cards(std::string& text, Collected own) {
  std::map<std::string, std::string> cards;
  for (const auto& series : series_named(own, "rateio_card_info")) {
    cards[label_value(series, "device")] =
        fmt::format(R"({{gpu_uuid="{}"}})", label_value(series, "uuid"));
  }
  const auto by_card = [&](std::string_view name) {
    Samples samples;
    for (const auto& series : series_named(own, name))
      samples[cards[label_value(series, "device")]] = series.gauge.value + series.counter.value;
    return samples;
  };
  const Samples used = by_card("rateio_card_memory_used_bytes");
  Samples total = by_card("rateio_card_memory_free_bytes");
  for (const auto& [card, bytes] : used) total[card] += bytes;
  add_family(text, "nv_gpu_utilization", "gauge", "From 0 to 1",
             by_card("rateio_card_sm_utilization_ratio"));
  add_family(text, "nv_gpu_memory_used_bytes", "gauge", "By all processes", used);
  add_family(text, "nv_gpu_memory_total_bytes", "gauge", "Used and free", total);
  add_family(text, "nv_gpu_power_usage", "gauge", "Watts", by_card("rateio_card_power_watts"));
  add_family(text, "nv_gpu_power_limit", "gauge", "Watts",
             by_card("rateio_card_power_limit_watts"));
  add_family(text, "nv_energy_consumption", "counter", "Joules since the server started",
             by_card("rateio_card_energy_joules_total"));
}

}  // namespace

std::string TritonMetrics::scrape(const Models& models, Collected own) {
  std::string text;
  add_requests(text, models);
  add_failures(text, models, own);
  add_loads(text, models, own);
  add_cards(text, own);
  add_host(text);
  return text;
}

void TritonMetrics::add_host(std::string& text) {
  // Scrapes that come close together would see only a few ticks between them.
  constexpr double kFewestTicks = 100;
  // User, nice, system, idle, iowait, irq, softirq and steal.
  std::array<double, 8> ticks{};
  std::string word;
  std::ifstream times("/proc/stat");
  times >> word;
  double all = 0;
  for (double& each : ticks) {
    if (times >> each) all += each;
  }
  if (times) {
    const double busy = all - ticks[3] - ticks[4];
    const std::scoped_lock lock(mutex_);
    if (all >= all_ticks_ + kFewestTicks) {
      utilisation_ =
          (busy - std::exchange(busy_ticks_, busy)) / (all - std::exchange(all_ticks_, all));
    }
    add_family(text, "nv_cpu_utilization", "gauge", "Of the host since the last scrape, 0 to 1",
               {{"", std::clamp(utilisation_, 0.0, 1.0)}});
  }
  Samples bytes;
  std::ifstream memory("/proc/meminfo");
  for (double kibibytes = 0; bytes.size() < 3 && memory >> word >> kibibytes;
       memory.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    bytes[word] = kibibytes * 1024;
  }
  if (!bytes.contains("MemAvailable:")) return;
  add_family(text, "nv_cpu_memory_total_bytes", "gauge", "Of the host", {{"", bytes["MemTotal:"]}});
  add_family(text, "nv_cpu_memory_used_bytes", "gauge", "Of the host",
             {{"", bytes["MemTotal:"] - bytes["MemAvailable:"]}});
}

}  // namespace rateio::telemetry
