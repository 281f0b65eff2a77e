#include "engine/language_runs.h"

namespace rateio::engine {

pool::Footprint footprint_of(const backend::llama::Model& model, Duration took) {
  const std::span parts = model.layout().parts;
  pool::Footprint footprint{.weights = parts.front().total(),
                            .load_peak = parts.front().total(),
                            .reload_time = took,
                            .is_measured = true,
                            .cache = parts.front().cache};
  for (const auto& part : parts.subspan(1)) footprint.wings.push_back({part.device, part.total()});
  return footprint;
}

void run_language(backend::llama::Model& model, const RunOrder& order,
                  std::span<const std::optional<int>> cores, const std::stop_token& stop,
                  RunReport& report) {
  const auto keep = [&](auto result, auto& place) {
    if (result) {
      place = *std::move(result);
    } else {
      report.outputs = std::unexpected(std::move(result).error());
    }
  };
  if (order.opening) {
    keep(model.open(**order.opening, stop), report.opened);
  } else if (order.script) {
    backend::llama::Model::Played played = model.play(*order.script, cores, stop);
    report.device_time += played.helped;
    keep(std::move(played.progress), report.progress);
  } else {
    report.outputs = fail(Code::kInvalid, "a language model takes no tensors");
  }
}

}  // namespace rateio::engine
