#include "engine/inspection.h"

#include <algorithm>

#include "backend/llama/placement.h"
#include "base/text.h"
#include "config/hub.h"
#include "engine/cache/files.h"
#include "engine/cache/record.h"
#include "engine/fit.h"
#include "engine/load_estimate.h"
#include "engine/python/model.h"
#include "engine/sandbox/grants.h"
#include "engine/text/parts.h"

namespace rateio::engine {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostWeightFiles = 4096;
// A language model takes this long to build its tokenizer, and a nanosecond for each byte that it
// reads or clears.
constexpr Duration kLeastLoadTime = std::chrono::milliseconds(200);

// A model chooses these names, and a sandbox is given the files, so none may lead elsewhere.
Result<fs::path> find_weight_file(const fs::path& model, const std::string& name) {
  const fs::path relative = fs::path(name).lexically_normal();
  const auto outside = [&] {
    return fail(Code::kInvalid, "it keeps weights in {}, which is outside the model's folder",
                quote(name));
  };
  if (relative.is_absolute() || name.contains('\0') ||
      std::ranges::contains(fs::path(name), fs::path(".."))) {
    return outside();
  }
  fs::path file = model.parent_path() / relative;
  RATEIO_TRY(identify(file));
  std::error_code error;
  const fs::path real = fs::canonical(file, error);
  const auto holds_it = [&](const fs::path& folder) {
    return !folder.empty() && sandbox::is_within(real, folder);
  };
  // The hub's own cache links a model and its weights into one other folder.
  if (!holds_it(fs::canonical(model.parent_path(), error)) &&
      !holds_it(fs::canonical(model, error).parent_path())) {
    return outside();
  }
  return file;
}

pool::Footprint footprint_on(const device::Device& device, const ModelSize& size,
                             const GraphCache& cache, const std::optional<std::string>& digest,
                             const config::Tuning& tuning) {
  const std::string key = digest ? graph_key(*digest, device, tuning) : "";
  const std::optional<Record> record = digest ? read_record(cache, key) : std::nullopt;
  if (record && cache.has_graph(key)) return record->footprint;
  const bool drafts = !(record && record->uncacheable) && !cache.why_no_room(size.total);
  pool::Footprint estimate = estimate_footprint(size, device.cuda_index.has_value(), drafts);
  if (!record) return estimate;
  pool::Footprint measured = record->footprint;
  measured.load_peak = std::max(measured.load_peak, estimate.load_peak);
  return measured;
}

Result<> add_weight_file(const config::Model& model, const std::string& name,
                         const fs::path& hub_cache, const std::stop_token& stop,
                         ModelFiles& files) {
  if (const auto* hub_file = std::get_if<config::HubFile>(&model.source)) {
    RATEIO_TRY(config::fetch(RATEIO_TRY(config::sibling_of(*hub_file, name)), hub_cache, stop));
  }
  files.weights.push_back(RATEIO_TRY(find_weight_file(files.model, name)));
  return {};
}

pool::Footprint footprint_of(const backend::llama::Layout& layout, Bytes files) {
  const backend::llama::Layout::Part& first = layout.parts.front();
  pool::Footprint footprint{.weights = first.total(),
                            .load_peak = first.total(),
                            .reload_time = kLeastLoadTime + Duration((files + first.cache).count),
                            .cache = first.cache};
  for (const backend::llama::Layout::Part& part : std::span(layout.parts).subspan(1)) {
    footprint.wings.push_back({part.device, part.total()});
  }
  return footprint;
}

Result<> lay_out_everywhere(const config::Model& model, const backend::llama::Outline& outline,
                            std::span<const device::Device> devices, const Space& space,
                            Inspection& found) {
  for (uint32_t id = 0; id < devices.size(); ++id) {
    found.layouts.push_back(RATEIO_TRY(backend::llama::lay_out(
        outline, *model.language, model.max_batch, sites_for(DeviceId{id}, devices, space))));
    found.footprints.push_back(footprint_of(found.layouts.back(), outline.weights()));
  }
  return {};
}

}  // namespace

Result<Inspection> inspect(const config::Model& model, std::span<const device::Device> devices,
                           const fs::path& hub_cache, const config::GraphCache& cache,
                           const std::stop_token& stop, const Space& space) {
  if (model.upstream) return fail(Code::kInvalid, "it lives in an upstream server");
  if (model.problem) return fail(Code::kInvalid, "{}", *model.problem);
  if (model.is_part && model.encoder) {
    return text::inspect_part(model, hub_cache, stop, [&](const config::Model& plain) {
      return inspect(plain, devices, hub_cache, cache, stop, space);
    });
  }
  const auto* hub_file = std::get_if<config::HubFile>(&model.source);
  Inspection found{{hub_file != nullptr ? RATEIO_TRY(config::fetch(*hub_file, hub_cache, stop))
                                        : std::get<fs::path>(model.source)}};
  ModelFiles& files = found.files;
  if (model.python) {
    for (const std::string& name : model.python->beside) {
      // Each is optional.
      if (hub_file != nullptr) std::ignore = add_weight_file(model, name, hub_cache, stop, files);
    }
    found.footprints = python::expected_footprints(model, files, devices.size(), GraphCache(cache));
    return found;
  }
  if (model.language) {
    const auto read = [&](const std::string& name) -> Result<backend::llama::GgufHeader> {
      if (stop.stop_requested()) return fail(Code::kCancelled, "the inspection was cancelled");
      RATEIO_TRY(add_weight_file(model, name, hub_cache, stop, files));
      return backend::llama::read_header(files.weights.back());
    };
    const backend::llama::Outline outline = RATEIO_TRY(
        backend::llama::read_outline(RATEIO_TRY(backend::llama::read_header(files.model)),
                                     files.model.filename().string(), read));
    RATEIO_TRY(lay_out_everywhere(model, outline, devices, space, found));
    return found;
  }
  ModelSize size{.graph = RATEIO_TRY(identify(files.model)).size};
  size.outline = RATEIO_TRY(backend::onnx::read_outline(files.model));
  if (size.outline.weight_files.size() > kMostWeightFiles) {
    return fail(Code::kTooLarge, "it keeps weights in {} files; the limit is {}",
                size.outline.weight_files.size(), kMostWeightFiles);
  }
  for (const std::string& name : size.outline.weight_files) {
    RATEIO_TRY(add_weight_file(model, name, hub_cache, stop, files));
  }
  const ModelIdentity identity = RATEIO_TRY(identify(files));
  size.total = std::max(identity.size, size.graph);
  const GraphCache graphs(cache);
  const std::optional<std::string> digest = known_digest(graphs, identity);
  for (const device::Device& device : devices) {
    found.footprints.push_back(
        footprint_on(device, size, graphs, digest, config::options_of(model).tuning));
  }
  return found;
}

}  // namespace rateio::engine
