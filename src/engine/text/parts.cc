#include "engine/text/parts.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "config/encoder.h"
#include "config/hub.h"
#include "config/python.h"
#include "config/triton/options.h"
#include "engine/entries.h"
#include "engine/text/head.h"
#include "engine/text/text_flow.h"

namespace rateio::engine::text {
namespace {

namespace fs = std::filesystem;
using config::Model;

// Null where it is not an ONNX model, or there is no sign that it takes text.
std::shared_ptr<const config::Encoder> encoder_for(const Model& model) {
  // A part here is the step of an ensemble, and takes only tensors.
  if (model.is_part || model.problem || model.language || model.python || model.ensemble ||
      model.upstream) {
    return nullptr;
  }
  config::Encoder encoder = model.encoder ? *model.encoder : config::Encoder();
  if (encoder.is_off) return nullptr;
  encoder.model = model.source;
  if (const auto* path = std::get_if<fs::path>(&model.source)) {
    if (!encoder.is_declared && !config::find_local_tokenizer(*path)) return nullptr;
  }
  encoder.stamp = config::stamp_text_files(model);
  return std::make_shared<const config::Encoder>(std::move(encoder));
}

// `is_tried`: a rollout may leave this version unused.
Model part_of(const Model& model, std::string name, bool is_tried) {
  Model part = model;
  part.name = std::move(name);
  part.is_part = true;
  part.padding.reset();
  part.triton.reset();
  part.instances.reset();
  part.replaces.reset();
  part.canary.reset();
  // The model's own limit counts requests, and a part's would count their texts.
  part.max_queue = static_cast<uint32_t>(
      std::min<uint64_t>(uint64_t{model.max_queue} * (kMostTexts + 1), UINT32_MAX));
  if (!model.encoder->is_declared) part.load = Model::Load::kOnDemand;
  if (is_tried) part.load = std::min(part.load, Model::Load::kPreload);
  return part;
}

Model make_graph(const Model& model, bool is_tried) {
  Model part = part_of(model, graph_of(model.name), is_tried);
  if (!model.triton) return part;
  // What a config.pbtxt says of the session holds, or the weights would not be shared. What it says
  // of tensors is for the clients that send them.
  const config::TritonOptions& own = config::options_of(model);
  part.triton = {
      .message = model.triton->message,
      .options = std::make_shared<const config::TritonOptions>(config::TritonOptions{
          .tuning = own.tuning, .preference = own.preference, .most_cores = own.most_cores})};
  if (!part.max_batch && model.triton->max_batch_size > 0U) {
    part.max_batch = model.triton->max_batch_size;
  }
  return part;
}

Model make_tokenizer(const Model& model, bool is_tried, const config::Config& config) {
  Model part = part_of(model, tokenizer_of(model.name), is_tried);
  part.python = config::complete_python({.built_in = "tokenizer"}, config);
  part.max_batch = 1;
  // Until inspect_part() has looked.
  if (auto* hub = std::get_if<config::HubFile>(&part.source)) {
    hub->file = "tokenizer.json";
  } else {
    const auto& file = std::get<fs::path>(model.source);
    part.source =
        config::find_local_tokenizer(file).value_or(file.parent_path() / "tokenizer.json");
  }
  return part;
}

}  // namespace

void add_parts(config::Config& config) {
  std::set<std::string> tried;
  for (const Model& model : config.models) {
    if (model.replaces) tried.insert(model.name);
  }
  std::vector<Model> parts;
  for (Model& model : config.models) {
    if (model.is_part) continue;
    model.encoder = encoder_for(model);
    if (!model.encoder) continue;
    parts.push_back(make_graph(model, tried.contains(model.name)));
    parts.push_back(make_tokenizer(model, tried.contains(model.name), config));
  }
  if (parts.empty()) return;
  std::ranges::move(parts, std::back_inserter(config.models));
  std::ranges::stable_sort(config.models, {}, &Model::name);
}

// No model's own name has a slash.
std::string tokenizer_of(std::string_view model) { return std::string(model) + "/tokenizer"; }
std::string graph_of(std::string_view model) { return std::string(model) + "/text"; }

Result<> check_takes_text(const Catalog& catalog, ModelId id) {
  if (!catalog.model(id).encoder) {
    return fail(Code::kInvalid, "is not a GGUF model, nor an encoder with a tokenizer.json");
  }
  const std::shared_ptr<const ServedModel> served = catalog.description(id);
  // A config.pbtxt may give clients other shapes than the graph has.
  if (!served || catalog.model(id).triton) return {};
  const Result<> takes = check_inputs(served->signature);
  if (takes) return {};
  return fail(Code::kInvalid, "is not a GGUF model, nor an encoder ({})", takes.error().message);
}

bool is_spare(const Model& model) {
  return model.is_part && model.encoder && !model.encoder->is_declared;
}

Result<> check_parts(const Catalog& catalog, ModelId id) {
  const Model& model = catalog.model(id);
  if (model.is_part || !model.encoder || !model.encoder->is_declared) return {};
  if (model.standing != Model::Standing::kLive) return {};
  const TenantId user = first_user(catalog.config(), model);
  for (const std::string& name : {graph_of(model.name), tokenizer_of(model.name)}) {
    const Result<ModelId> part = catalog.find_part(user, name, model.version);
    std::optional<Error> failure = part ? catalog.failure(*part) : std::nullopt;
    if (failure) return std::unexpected(*std::move(failure));
  }
  return {};
}

bool is_listed(const Catalog& catalog, TenantId tenant, ModelId id) {
  if (!check_takes_text(catalog, id)) return false;
  const Model& model = catalog.model(id);
  if (model.encoder->is_declared) return true;
  if (std::holds_alternative<config::HubFile>(model.source) && !catalog.description(id)) {
    return false;
  }
  const Result<ModelId> graph = catalog.find_part(tenant, graph_of(model.name), model.version);
  return graph && !catalog.failure(*graph);
}

Result<Inspection> inspect_part(const Model& part, const fs::path& hub_cache,
                                const std::stop_token& stop,
                                const std::function<Result<Inspection>(const Model&)>& inspect) {
  Model plain = part;
  plain.encoder.reset();
  if (part.python) {
    plain.source = RATEIO_TRY(config::fetch_tokenizer(part.encoder->model, hub_cache, stop));
    return inspect(plain);
  }
  Inspection found = RATEIO_TRY(inspect(plain));
  found.files.recipe = RATEIO_TRY(config::fetch_recipe(*part.encoder, hub_cache, stop));
  return found;
}

}  // namespace rateio::engine::text
