// /v1/embeddings and /v1/rerank, for ONNX encoders.
#pragma once

#include "api/caller.h"
#include "api/openai/response.h"
#include "engine/job.h"

namespace rateio::api::openai {

// The name of the model that a client means by a repository of the hub, if there is exactly one.
std::optional<std::string> name_for_repository(const Caller& caller, std::string_view repository);

// Gives the job its flow and its stream, and the canary's `copy` its flow. Requires a model that
// passes engine::text::check_takes_text(), and one of the two routes in `heading`.
Checked<> add_texts(const engine::Catalog& catalog, const Field& body, Heading heading,
                    const std::shared_ptr<net::HttpExchange>& exchange, engine::Job& job,
                    std::optional<engine::Job>& copy);

}  // namespace rateio::api::openai
