// KServe's calls to an upstream model, from clients of both protocols.
#pragma once

#include "api/kserve/infer.h"

namespace rateio::api::upstream {

// As the catalog's, but a model that passes versions on has any.
Result<engine::Catalog::Route> route(const Caller& caller, std::string_view name,
                                     std::string_view version);
Result<ModelId> find(const Caller& caller, std::string_view name, std::string_view version);

// Unless it fails, `exchange` gets its response later. With none, this is a copy for a canary.
Result<> forward_infer(engine::Engine& engine, const Caller& caller, ModelId id,
                       const kserve::InferCall& call, const Result<kserve::Decoded>& decoded,
                       const std::shared_ptr<net::HttpExchange>& exchange);

struct DescriptionCall {
  std::string_view model;
  std::string_view version;
  // Rather than metadata.
  bool is_config = false;
  bool is_grpc = false;
};

// Returns false, and does nothing, unless the caller has such a model and it is upstream.
bool forward_description(engine::Engine& engine, const Caller& caller, const DescriptionCall& call,
                         const std::shared_ptr<net::HttpExchange>& exchange);

// The answer to GET /v2/residency, which loads nothing. With no tenant it is a gateway's, and has
// each model's best state for any.
std::string describe_residency(engine::Engine& engine, const engine::Catalog& catalog,
                               std::optional<TenantId> tenant);

}  // namespace rateio::api::upstream
