#include "profile/report.h"

#include <fmt/format.h>

#include "load/page.h"
#include "wire/json_text.h"

namespace rateio::profile {
namespace {

double in_milliseconds(Duration duration) { return 1000 * to_seconds(duration); }

}  // namespace

std::string to_text(const Findings& findings, const std::string& file) {
  const plan::serving::Profile& profile = findings.profile;
  const uint32_t slices = profile.rows.front().slices;
  std::string text = fmt::format("{} on {}{}, for requests of {}\n\n", profile.model,
                                 slices == 0 ? "" : fmt::format("{}g of ", slices), profile.device,
                                 profile.inputs.empty() ? "no inputs" : profile.inputs);
  load::Table table{.labels = 0,
                    .rows = {{"Batch", "Runs", "Mean ms", "p50 ms", "p99 ms", "Spread",
                              profile.lanes > 1 ? "Requests/s a core" : "Requests/s", "Memory"}}};
  const auto time = [](Duration took) { return fmt::format("{:.3f}", in_milliseconds(took)); };
  for (const auto& [row, rung] : std::views::zip(profile.rows, findings.rungs)) {
    table.rows.push_back({fmt::to_string(row.batch), fmt::to_string(rung.times.count()),
                          time(row.latency), time(rung.times.quantile(0.5)),
                          time(rung.times.quantile(0.99)), fmt::format("{:.1f}%", 100 * row.spread),
                          fmt::format("{:.1f}", row.throughput),
                          to_string(row.memory.value_or(Bytes{}))});
  }
  text += load::to_text(table);
  text += fmt::format("\nThe weights take {}. The server adds {} ms a request and {} ms a run.\n",
                      to_string(profile.weights.value_or(Bytes{})), time(profile.overhead.request),
                      time(profile.overhead.run));
  for (const std::string& note : findings.notes) text += fmt::format("Note: {}\n", note);
  return text + fmt::format("The profile is in {}\n", printable(file));
}

std::string to_json(const Findings& findings, const std::string& file) {
  namespace json = wire::json_text;
  const plan::serving::Profile& profile = findings.profile;
  const auto time = [](Duration took) { return json::number(in_milliseconds(took)); };
  const auto size = [](std::optional<Bytes> bytes) {
    return bytes ? fmt::to_string(bytes->count) : "null";
  };
  const auto batch = [&](const auto& both) {
    const auto& [row, rung] = both;
    return json::object({{"batch", fmt::to_string(row.batch)},
                         {"runs", fmt::to_string(rung.times.count())},
                         {"mean_ms", time(row.latency)},
                         {"p50_ms", time(rung.times.quantile(0.5))},
                         {"p99_ms", time(rung.times.quantile(0.99))},
                         {"spread", json::number(row.spread)},
                         {"throughput", json::number(row.throughput)},
                         {"memory_bytes", size(row.memory)}});
  };
  return json::object({{"model", json::text(profile.model)},
                       {"source", json::text(profile.source)},
                       {"file", json::text(file)},
                       {"device", json::text(profile.device)},
                       {"device_kind", json::text(profile.is_card ? "cuda" : "cpu")},
                       {"lanes", fmt::to_string(profile.lanes)},
                       {"mig_slices", fmt::to_string(profile.rows.front().slices)},
                       {"inputs", json::text(profile.inputs)},
                       {"weights_bytes", size(profile.weights)},
                       {"request_overhead_ms", time(profile.overhead.request)},
                       {"run_overhead_ms", time(profile.overhead.run)},
                       {"notes", json::list(findings.notes, json::text)},
                       {"batches",
                        json::list(std::views::zip(profile.rows, findings.rungs), batch, "\n ")}}) +
         "\n";
}

}  // namespace rateio::profile
