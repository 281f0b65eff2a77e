// An encoder takes text through two entries beside its own: its tokenizer, and its graph once more,
// with the same weights, but padded and pooled. So its requests of tensors are as any model's, and
// neither part costs anything until it is loaded.
#pragma once

#include "config/config.h"
#include "engine/catalog.h"
#include "engine/inspection.h"

namespace rateio::engine::text {

// Leaves Model::encoder set on exactly those models that get parts, and on the parts. Any ONNX file
// of the hub gets them, since only the hub can say whether it has a tokenizer.
void add_parts(config::Config& config);

std::string tokenizer_of(std::string_view model);
std::string graph_of(std::string_view model);

// Fails where the model is known to take no text. The message is to follow the model's name.
Result<> check_takes_text(const Catalog& catalog, ModelId id);
// A part of a model that is not declared to be an encoder. Its faults are only those of text.
bool is_spare(const config::Model& model);
// Fails where a declared encoder has a part that cannot be served.
Result<> check_parts(const Catalog& catalog, ModelId id);
// It is known to take text, or is meant to.
bool is_listed(const Catalog& catalog, TenantId tenant, ModelId id);

// Fetches a part's files, and has `inspect` look at it as an ordinary model. Blocks.
Result<Inspection> inspect_part(
    const config::Model& part, const std::filesystem::path& hub_cache, const std::stop_token& stop,
    const std::function<Result<Inspection>(const config::Model&)>& inspect);

}  // namespace rateio::engine::text
