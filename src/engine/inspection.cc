#include "engine/inspection.h"

#include "backend/onnx/outline.h"
#include "config/hub.h"

namespace rateio::engine {

Result<Inspection> inspect(const config::Model& model, std::span<const device::Device> devices,
                           const std::filesystem::path& hub_cache,
                           const config::GraphCache& /*cache*/, const std::stop_token& stop) {
  if (model.problem) return fail(Code::kInvalid, "{}", *model.problem);
  const auto* hub_file = std::get_if<config::HubFile>(&model.source);
  ModelFiles files{hub_file != nullptr ? RATEIO_TRY(config::fetch(*hub_file, hub_cache, stop))
                                       : std::get<std::filesystem::path>(model.source)};
  const auto outline = RATEIO_TRY(backend::onnx::read_outline(files.model));
  std::error_code error;
  Bytes size{std::filesystem::file_size(files.model, error)};
  for (const std::string& name : outline.weight_files) {
    if (hub_file != nullptr) {
      RATEIO_TRY(config::fetch(RATEIO_TRY(config::sibling_of(*hub_file, name)), hub_cache, stop));
    }
    files.weights.push_back(files.model.parent_path() / name);
    const uintmax_t bytes = std::filesystem::file_size(files.weights.back(), error);
    if (!error) size.count += bytes;
  }
  const pool::Footprint estimate{.weights = size, .load_peak = {3 * size.count}};
  return Inspection{std::move(files), {devices.size(), estimate}};
}

}  // namespace rateio::engine
