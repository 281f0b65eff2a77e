// The answers to every call but inference. gRPC sends these messages, and HTTP their JSON.
#pragma once

#include "api/caller.h"
#include "net/http_message.h"
#include "wire/inference.pb.h"

namespace rateio::api::kserve {

inference::ServerMetadataResponse server_metadata();

// A model tells its inputs and outputs only once it has been loaded. If this one never has been,
// this loads it, has `respond` give `exchange` its response afterwards, and returns true.
bool respond_once_described(engine::Engine& engine, const Caller& caller, std::string_view name,
                            std::string_view version,
                            const std::shared_ptr<net::HttpExchange>& exchange,
                            std::move_only_function<net::HttpResponse(Result<>)> respond);

// An empty `version` means the highest. Both require that the model has been described.
Result<inference::ModelMetadataResponse> model_metadata(const Caller& caller, std::string_view name,
                                                        std::string_view version);
Result<inference::ModelConfigResponse> model_config(const Caller& caller, std::string_view name,
                                                    std::string_view version);

// Fails, saying why, unless the model would take the caller's requests.
Result<> check_model_ready(const Caller& caller, std::string_view name, std::string_view version);

// The caller's own requests, so that tenants cannot watch each other. Here empty means all.
Result<inference::ModelStatisticsResponse> model_statistics(const Caller& caller,
                                                            const telemetry::Metrics& metrics,
                                                            std::string_view name,
                                                            std::string_view version);

}  // namespace rateio::api::kserve
